//! A regular expression whose searches can be stopped.
//!
//! A search may take as long as the pattern's size times the text's. Where that is much, it is done [`Stepwise`].

use std::cell::OnceCell;
use std::ops::Range;

use boathouse_base::error::{Error, Result};
use boathouse_base::interrupt::checkpoint;
use regex_automata::meta::Regex;
use regex_automata::util::captures::Captures;
use regex_automata::{Anchored, Input};

use super::stepwise::{Stepwise, Walk};

/// A third of a second at worst.
const MAX_UNCHECKED_STEPS: usize = 1 << 25;

pub struct Matcher {
    pattern: String,
    regex: Regex,
    /// An upper bound.
    steps_per_byte: usize,
    stepwise: OnceCell<Result<Stepwise>>,
}

/// What becomes of an empty match that touches the one before it.
#[derive(Clone, Copy, PartialEq)]
pub enum Touching {
    /// As in Java.
    Counts,
    IsSkipped,
}

/// Those of one match. Group 0 is all of it.
pub struct Groups<'t> {
    text: &'t str,
    captures: Captures,
}

impl<'t> Groups<'t> {
    pub fn count(&self) -> usize {
        self.captures.group_len()
    }

    pub fn whole(&self) -> Range<usize> {
        self.range(0).unwrap_or_default()
    }

    pub fn range(&self, index: usize) -> Option<Range<usize>> {
        Some(self.captures.get_group(index)?.range())
    }

    pub fn get(&self, index: usize) -> Option<&'t str> {
        self.text.get(self.range(index)?)
    }

    pub fn named(&self, name: &str) -> Option<&'t str> {
        self.text.get(self.captures.get_group_by_name(name)?.range())
    }
}

impl Matcher {
    /// `flags` are inline ones, such as `(?i)`.
    pub fn new(flags: &str, written: &str) -> Result<Self> {
        let pattern = format!("{flags}{written}");
        let regex = Regex::new(&pattern).map_err(|error| match error.syntax_error().map(ToString::to_string) {
            Some(text) => {
                let cause = text.lines().last().unwrap_or_default().trim_start_matches("error: ");
                Error::invalid(format!("'{written}' is no valid regular expression: {cause}"))
            }
            None => Error::invalid(
                r"the pattern is too large. \w and \p{L} cover all of Unicode, so repeat a class such as [A-Za-z0-9_].",
            ),
        })?;
        let bounds = pattern.split('{').skip(1).filter_map(|rest| Some(rest.split_once('}')?.0));
        let repeats = bounds.filter_map(|bound| bound.split(',').filter_map(|it| it.trim().parse().ok()).max());
        let steps_per_byte = repeats.fold(pattern.len(), |size, count: usize| size.saturating_mul(count.max(1)));
        Ok(Self { pattern, regex, steps_per_byte, stepwise: OnceCell::new() })
    }

    pub fn pattern(&self) -> &str {
        &self.pattern
    }

    /// The whole match counts as one.
    pub fn group_count(&self) -> usize {
        self.regex.captures_len()
    }

    pub fn is_match(&self, text: &str) -> Result<bool> {
        let Some(stepwise) = self.stepwise_for(text.len())? else { return Ok(self.regex.is_match(text)) };
        Ok(match stepwise.end_of_match(text, 0)? {
            Walk::Found(_) => true,
            Walk::NoMatch => false,
            Walk::Unknown => stepwise.captures(text, 0)?.is_match(),
        })
    }

    pub fn matches(&self, text: &str, touching: Touching) -> impl Iterator<Item = Result<Range<usize>>> {
        each(text, touching, |from| self.find_at(text, from), Range::clone)
    }

    pub fn captures<'t>(&self, text: &'t str, touching: Touching) -> impl Iterator<Item = Result<Groups<'t>>> {
        each(text, touching, |from| self.captures_at(text, from), Groups::whole)
    }

    fn find_at(&self, text: &str, from: usize) -> Result<Option<Range<usize>>> {
        let Some(stepwise) = self.stepwise_for(text.len() - from)? else {
            return Ok(self.regex.search(&Input::new(text).range(from..)).map(|found| found.range()));
        };
        Ok(match stepwise.find(text, from)? {
            Walk::Found(found) => Some(found),
            Walk::NoMatch => None,
            Walk::Unknown => stepwise.captures(text, from)?.get_match().map(|found| found.range()),
        })
    }

    fn captures_at<'t>(&self, text: &'t str, from: usize) -> Result<Option<Groups<'t>>> {
        let at_once = |input: Input<'_>| {
            let mut captures = self.regex.create_captures();
            self.regex.search_captures(&input, &mut captures);
            captures
        };
        let captures = match self.stepwise_for(text.len() - from)? {
            None => at_once(Input::new(text).range(from..)),
            Some(stepwise) => match stepwise.find(text, from)? {
                Walk::Found(found) if self.is_quick(found.len()) => {
                    at_once(Input::new(text).range(found).anchored(Anchored::Yes))
                }
                Walk::Found(found) => stepwise.captures(text, found.start)?,
                Walk::NoMatch => return Ok(None),
                Walk::Unknown => stepwise.captures(text, from)?,
            },
        };
        Ok(captures.is_match().then_some(Groups { text, captures }))
    }

    fn is_quick(&self, size_bytes: usize) -> bool {
        self.steps_per_byte.saturating_mul(size_bytes) <= MAX_UNCHECKED_STEPS
    }

    /// `None` if a search of this many bytes needs no checkpoint.
    fn stepwise_for(&self, size_bytes: usize) -> Result<Option<&Stepwise>> {
        if self.is_quick(size_bytes) {
            return Ok(None);
        }
        self.stepwise.get_or_init(|| Stepwise::new(&self.pattern)).as_ref().map(Some).map_err(Error::clone)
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
            checkpoint()?;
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

#[cfg(test)]
mod tests {
    use rand::prelude::*;

    use super::*;

    #[test]
    fn a_stepwise_search_finds_what_a_plain_one_does() {
        let parts = r"a b é . a* (b+) (a|ab) .*? (é?) [^a]{2} ^ $ \b (?-u:\B) | (?m) (?i)A \n";
        let (parts, random) = (Vec::from_iter(parts.split(' ')), &mut StdRng::seed_from_u64(1));
        let ranges = |found: regex::Captures<'_>| Vec::from_iter(found.iter().map(|group| Some(group?.range())));
        let own_ranges = |found: Groups<'_>| Vec::from_iter((0..found.count()).map(|index| found.range(index)));
        for _ in 0..800 {
            let pattern: String = (0..4).map(|_| *parts.choose(random).unwrap()).collect();
            // With the second, the library takes the groups of a short match, and searches a short rest.
            let steps_per_byte = *[usize::MAX, MAX_UNCHECKED_STEPS / 3].choose(random).unwrap();
            let matcher = Matcher { steps_per_byte, ..Matcher::new("", &pattern).unwrap() };
            let regex = regex::Regex::new(&pattern).unwrap();
            for length in 0..12 {
                let text: String =
                    (0..length).map(|_| *['a', 'a', 'b', 'é', ' ', '\n'].choose(random).unwrap()).collect();
                let stepwise = Vec::from_iter(
                    matcher.captures(&text, Touching::IsSkipped).map(|found| own_ranges(found.unwrap())),
                );
                let plain = Vec::from_iter(regex.captures_iter(&text).map(ranges));
                assert_eq!(stepwise, plain, "{pattern} in {text:?}");
                let wholes = matcher.matches(&text, Touching::IsSkipped).map(Result::ok);
                assert!(wholes.eq(plain.iter().map(|groups| groups[0].clone())), "{pattern} in {text:?}");
                assert_eq!(matcher.is_match(&text).unwrap(), !plain.is_empty(), "{pattern} in {text:?}");
            }
        }
    }
}
