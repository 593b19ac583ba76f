//! A regular expression whose searches can be stopped.
//!
//! A search may take as long as the pattern's size times the text's. Where that is much, a DFA is first walked to the
//! match byte by byte, with checkpoints.

use std::cell::{OnceCell, RefCell};
use std::ops::Range;

use boathouse_base::error::{Error, Result};
use boathouse_base::interrupt::checkpoint;
use regex::{Captures, Regex};
use regex_automata::hybrid::dfa::{Cache, DFA};
use regex_automata::hybrid::{self, LazyStateID};
use regex_automata::{Anchored, Input};

/// A third of a second at worst.
const MAX_UNCHECKED_STEPS: usize = 1 << 25;
const BYTES_PER_CHECKPOINT: usize = 64;

pub struct Matcher {
    regex: Regex,
    /// An upper bound.
    steps_per_byte: usize,
    /// Made when they are first needed.
    automata: OnceCell<Option<(hybrid::regex::Regex, RefCell<hybrid::regex::Cache>)>>,
}

/// What becomes of an empty match that touches the one before it.
#[derive(Clone, Copy, PartialEq)]
pub enum Touching {
    /// As in Java.
    Counts,
    IsSkipped,
}

enum Walk<T> {
    Found(T),
    NoMatch,
    /// The search is short, or has a word boundary beside a letter outside ASCII, which no DFA knows.
    NotDone,
}

impl Matcher {
    /// `flags` are inline ones, such as `(?i)`.
    pub fn new(flags: &str, pattern: &str) -> Result<Self> {
        let regex = Regex::new(&format!("{flags}{pattern}")).map_err(|error| {
            if matches!(error, regex::Error::CompiledTooBig(_)) {
                return Error::invalid(
                    r"the pattern is too large. \w and \p{L} cover all of Unicode, so repeat a class such as [A-Za-z0-9_].",
                );
            }
            let text = error.to_string();
            let cause = text.lines().last().unwrap_or_default().trim_start_matches("error: ");
            Error::invalid(format!("'{pattern}' is no valid regular expression: {cause}"))
        })?;
        let bounds = pattern.split('{').skip(1).filter_map(|rest| Some(rest.split_once('}')?.0));
        let repeats = bounds.filter_map(|bound| bound.split(',').filter_map(|it| it.trim().parse().ok()).max());
        let steps_per_byte = repeats.fold(pattern.len(), |size, count: usize| size.saturating_mul(count.max(1)));
        Ok(Self { regex, steps_per_byte, automata: OnceCell::new() })
    }

    pub fn pattern(&self) -> &str {
        self.regex.as_str()
    }

    /// The whole match counts as one.
    pub fn group_count(&self) -> usize {
        self.regex.captures_len()
    }

    pub fn is_match(&self, text: &str) -> Result<bool> {
        Ok(match self.walk_to_end(text, 0)? {
            Walk::Found(end) if text.is_char_boundary(end) => true,
            Walk::NoMatch => false,
            _ => self.regex.is_match(text),
        })
    }

    /// No DFA tells groups, so the match itself is searched again, with no checkpoint.
    pub fn captures_at<'t>(&self, text: &'t str, from: usize) -> Result<Option<Captures<'t>>> {
        Ok(match self.walk_to_match(text, from)? {
            Walk::Found(found) => self.regex.captures_at(text, found.start),
            Walk::NoMatch => None,
            Walk::NotDone => self.regex.captures_at(text, from),
        })
    }

    pub fn matches(&self, text: &str, touching: Touching) -> impl Iterator<Item = Result<Range<usize>>> {
        let search = |from| {
            Ok(match self.walk_to_match(text, from)? {
                Walk::Found(found) => Some(found),
                Walk::NoMatch => None,
                Walk::NotDone => self.regex.find_at(text, from).map(|found| found.range()),
            })
        };
        each(text, touching, search, Range::clone)
    }

    pub fn captures<'t>(&self, text: &'t str, touching: Touching) -> impl Iterator<Item = Result<Captures<'t>>> {
        each(text, touching, |from| self.captures_at(text, from), |found| found.get_match().range())
    }

    fn walk_to_match(&self, text: &str, from: usize) -> Result<Walk<Range<usize>>> {
        checkpoint()?;
        let (end, (automata, cache)) = match (self.walk_to_end(text, from)?, self.automata.get()) {
            (Walk::Found(end), Some(Some(automata))) if text.is_char_boundary(end) => (end, automata),
            (Walk::NoMatch, _) => return Ok(Walk::NoMatch),
            _ => return Ok(Walk::NotDone),
        };
        let (dfa, mut cache) = (automata.reverse(), cache.borrow_mut());
        let input = Input::new(text).range(from..end).anchored(Anchored::Yes);
        let state = dfa.start_state_reverse(cache.reverse_mut(), &input).ok();
        let places = (from..=end).rev().map(|place| (place, text.as_bytes()[..place].last()));
        Ok(match walk(dfa, cache.reverse_mut(), state, places)? {
            Walk::Found(start) => Walk::Found(start..end),
            _ => Walk::NotDone,
        })
    }

    fn walk_to_end(&self, text: &str, from: usize) -> Result<Walk<usize>> {
        if self.steps_per_byte.saturating_mul(text.len() - from) <= MAX_UNCHECKED_STEPS {
            return Ok(Walk::NotDone);
        }
        let build = || {
            let config = DFA::config().unicode_word_boundary(true).skip_cache_capacity_check(true);
            let automata = hybrid::regex::Regex::builder().dfa(config).build(self.regex.as_str()).ok()?;
            let cache = automata.create_cache();
            Some((automata, cache.into()))
        };
        let Some((automata, cache)) = self.automata.get_or_init(build) else { return Ok(Walk::NotDone) };
        let (dfa, mut cache) = (automata.forward(), cache.borrow_mut());
        let state = dfa.start_state_forward(cache.forward_mut(), &Input::new(text).range(from..)).ok();
        walk(dfa, cache.forward_mut(), state, (from..=text.len()).map(|place| (place, text.as_bytes().get(place))))
    }
}

/// Repeats `search` from the end of each match.
fn each<T>(
    text: &str,
    touching: Touching,
    search: impl Fn(usize) -> Result<Option<T>>,
    range_of: impl Fn(&T) -> Range<usize>,
) -> impl Iterator<Item = Result<T>> {
    let (mut from, mut last_end) = (Some(0), None);
    let mut next = move || {
        while let Some(found) = from.map_or(Ok(None), &search)? {
            let Range { start, end } = range_of(&found);
            from = if start < end { Some(end) } else { text[end..].chars().next().map(|it| end + it.len_utf8()) };
            if last_end.replace(end) != Some(end) || touching == Touching::Counts {
                return Ok(Some(found));
            }
        }
        Ok(None)
    };
    std::iter::from_fn(move || next().transpose())
}

/// Finds the last of `places` at which `dfa` matches. It tells a match only after the byte beyond the place.
fn walk<'t>(
    dfa: &DFA,
    cache: &mut Cache,
    start: Option<LazyStateID>,
    places: impl Iterator<Item = (usize, Option<&'t u8>)>,
) -> Result<Walk<usize>> {
    let Some(mut state) = start else { return Ok(Walk::NotDone) };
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
            _ => return Ok(Walk::NotDone),
        };
        if state.is_match() {
            outcome = Walk::Found(place);
        }
    }
    Ok(outcome)
}

#[cfg(test)]
mod tests {
    use rand::prelude::*;

    use super::*;

    #[test]
    fn a_walked_search_finds_what_a_plain_one_does() {
        let parts = r"a b é . a* (b+) (a|ab) .*? (é?) [^a]{2} ^ $ \b (?-u:\B) | (?m) (?i)A \n";
        let (parts, random) = (Vec::from_iter(parts.split(' ')), &mut StdRng::seed_from_u64(1));
        let ranges = |found: Captures<'_>| Vec::from_iter(found.iter().map(|group| Some(group?.range())));
        for _ in 0..400 {
            let pattern: String = (0..4).map(|_| *parts.choose(random).unwrap()).collect();
            let matcher = Matcher { steps_per_byte: usize::MAX, ..Matcher::new("", &pattern).unwrap() };
            for length in 0..12 {
                let text: String =
                    (0..length).map(|_| *['a', 'a', 'b', 'é', ' ', '\n'].choose(random).unwrap()).collect();
                let walked =
                    Vec::from_iter(matcher.captures(&text, Touching::IsSkipped).map(|found| ranges(found.unwrap())));
                let plain = Vec::from_iter(matcher.regex.captures_iter(&text).map(ranges));
                assert_eq!(walked, plain, "{pattern} in {text:?}");
                let wholes = matcher.matches(&text, Touching::IsSkipped).map(Result::ok);
                assert!(wholes.eq(plain.iter().map(|groups| groups[0].clone())), "{pattern} in {text:?}");
                assert_eq!(matcher.is_match(&text).unwrap(), !plain.is_empty(), "{pattern} in {text:?}");
            }
        }
    }
}
