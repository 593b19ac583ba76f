//! Searches for a regular expression byte by byte, with checkpoints. The library's own searches cannot be stopped.
//!
//! A DFA is the fast way. It tells no groups, and no word boundary beside a letter outside ASCII, so those take the NFA.

use std::cell::RefCell;
use std::ops::Range;
use std::rc::Rc;

use boathouse_base::error::{Error, Result};
use boathouse_base::interrupt::checkpoint;
use regex_automata::hybrid::dfa::{Cache, DFA};
use regex_automata::hybrid::{self, LazyStateID};
use regex_automata::nfa::thompson::{NFA, State};
use regex_automata::util::captures::Captures;
use regex_automata::util::primitives::NonMaxUsize;
use regex_automata::{Anchored, Input};

const BYTES_PER_CHECKPOINT: usize = 64;

pub struct Stepwise {
    dfas: hybrid::regex::Regex,
    cache: RefCell<hybrid::regex::Cache>,
    nfa: NFA,
}

/// What a DFA finds out.
pub enum Walk<T> {
    Found(T),
    NoMatch,
    Unknown,
}

impl Stepwise {
    /// The pattern must have been compiled before.
    pub fn new(pattern: &str) -> Result<Self> {
        let config = DFA::config().unicode_word_boundary(true).skip_cache_capacity_check(true);
        let dfas = hybrid::regex::Regex::builder().dfa(config).build(pattern).map_err(Error::internal)?;
        Ok(Self { cache: dfas.create_cache().into(), dfas, nfa: NFA::new(pattern).map_err(Error::internal)? })
    }

    pub fn end_of_match(&self, text: &str, from: usize) -> Result<Walk<usize>> {
        let (dfa, mut cache) = (self.dfas.forward(), self.cache.borrow_mut());
        let state = dfa.start_state_forward(cache.forward_mut(), &Input::new(text).range(from..)).ok();
        let places = (from..=text.len()).map(|place| (place, text.as_bytes().get(place)));
        Ok(match walk(dfa, cache.forward_mut(), state, places)? {
            Walk::Found(end) if !text.is_char_boundary(end) => Walk::Unknown,
            outcome => outcome,
        })
    }

    pub fn find(&self, text: &str, from: usize) -> Result<Walk<Range<usize>>> {
        let end = match self.end_of_match(text, from)? {
            Walk::Found(end) => end,
            Walk::NoMatch => return Ok(Walk::NoMatch),
            Walk::Unknown => return Ok(Walk::Unknown),
        };
        let (dfa, mut cache) = (self.dfas.reverse(), self.cache.borrow_mut());
        let input = Input::new(text).range(from..end).anchored(Anchored::Yes);
        let state = dfa.start_state_reverse(cache.reverse_mut(), &input).ok();
        let places = (from..=end).rev().map(|place| (place, text.as_bytes()[..place].last()));
        Ok(match walk(dfa, cache.reverse_mut(), state, places)? {
            Walk::Found(start) => Walk::Found(start..end),
            _ => Walk::Unknown,
        })
    }

    /// Pike's algorithm: every way through the pattern advances at once, in the order in which they are preferred.
    pub fn captures(&self, text: &str, from: usize) -> Result<Captures> {
        let (mut found, bytes) = (Captures::all(self.nfa.group_info().clone()), text.as_bytes());
        let unset: Rc<[Option<NonMaxUsize>]> = found.slots().into();
        let (mut threads, mut stack) = (Vec::new(), Vec::new());
        let mut last_visits = vec![None; self.nfa.states().len()];
        for place in from..=text.len() {
            if place.is_multiple_of(BYTES_PER_CHECKPOINT) {
                checkpoint()?;
            }
            if found.is_match() && threads.is_empty() {
                break;
            }
            if !found.is_match() && text.is_char_boundary(place) {
                stack.push((self.nfa.start_anchored(), unset.clone()));
            }
            stack.extend(threads.drain(..).rev());
            while let Some((id, mut slots)) = stack.pop() {
                if last_visits[id.as_usize()].replace(place) == Some(place) {
                    continue;
                }
                match self.nfa.state(id) {
                    State::ByteRange { trans } => {
                        threads.extend(trans.matches(bytes, place).then_some((trans.next, slots)))
                    }
                    State::Sparse(choices) => threads.extend(choices.matches(bytes, place).zip(Some(slots))),
                    State::Dense(choices) => threads.extend(choices.matches(bytes, place).zip(Some(slots))),
                    State::Look { look, next } => {
                        stack.extend(self.nfa.look_matcher().matches(*look, bytes, place).then_some((*next, slots)));
                    }
                    State::Union { alternates } => stack.extend(alternates.iter().rev().map(|it| (*it, slots.clone()))),
                    State::BinaryUnion { alt1, alt2 } => stack.extend([(*alt2, slots.clone()), (*alt1, slots)]),
                    State::Capture { next, slot, .. } => {
                        Rc::make_mut(&mut slots)[slot.as_usize()] = NonMaxUsize::new(place);
                        stack.push((*next, slots));
                    }
                    State::Match { pattern_id } => {
                        found.set_pattern(Some(*pattern_id));
                        found.slots_mut().copy_from_slice(&slots);
                        // Only the ways that are preferred to this one go on.
                        stack.clear();
                    }
                    State::Fail => {}
                }
            }
        }
        Ok(found)
    }
}

/// Finds the last of `places` at which `dfa` matches. It tells a match only after the byte beyond the place.
fn walk<'t>(
    dfa: &DFA,
    cache: &mut Cache,
    start: Option<LazyStateID>,
    places: impl Iterator<Item = (usize, Option<&'t u8>)>,
) -> Result<Walk<usize>> {
    let Some(mut state) = start else { return Ok(Walk::Unknown) };
    let mut outcome = Walk::NoMatch;
    for (place, beyond) in places {
        if place.is_multiple_of(BYTES_PER_CHECKPOINT) {
            checkpoint()?;
        }
        let next = match beyond {
            Some(byte) => dfa.next_state(cache, state, *byte),
            None => dfa.next_eoi_state(cache, state),
        };
        state = match next {
            Ok(next) if next.is_dead() => break,
            Ok(next) if !next.is_quit() => next,
            _ => return Ok(Walk::Unknown),
        };
        if state.is_match() {
            outcome = Walk::Found(place);
        }
    }
    Ok(outcome)
}
