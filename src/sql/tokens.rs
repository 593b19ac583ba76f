//! Turns text into the tokens that the parser reads.

use boathouse_base::error::{Error, Result};
use boathouse_base::interrupt::{Interrupt, checkpoint};
use sqlparser::keywords::Keyword;
use sqlparser::tokenizer::{Location, Span, Token, TokenWithSpan, Tokenizer};

use crate::depth::check_depth;
use crate::dialect::Lakehouse;
use crate::hints::read_hints;
use crate::lambdas::mark_lambdas;
use crate::lexical::{disambiguate, refuse_misread};
use crate::packed::{Packed, Run, pack};
use crate::respell::{end_lateral_views, put_aliases_before_samples, respell};

const MAX_TEXT_BYTES: usize = 16 << 20;
/// Text up to this length is read whole, under any memory limit.
const SHORT_TEXT_BYTES: usize = 64 << 10;
// Past either of these, one step of planning that cannot be stopped takes a second.
const MAX_TOKENS: usize = 1_000_000;
const MAX_LIST_ITEMS: usize = 150_000;
/// What a token and its parts of the syntax tree and the plans take together.
const BYTES_PER_TOKEN: usize = 1 << 10;
const MAX_PARAMETERS: usize = 1 << 20;

pub(super) const START: Location = Location { line: 1, column: 1 };

pub(super) struct Tokens {
    /// Without comments, and without the white space that was written.
    pub tokens: Vec<TokenWithSpan>,
    pub parameter_count: usize,
}

/// Refuses a statement that would hold too many tokens, or as many parts of a plan, at one time.
pub fn check_token_count(count: usize) -> Result<()> {
    let fitting = Interrupt::current().map_or(usize::MAX, |statement| statement.memory_limit_bytes() / BYTES_PER_TOKEN);
    let most = fitting.clamp(SHORT_TEXT_BYTES, MAX_TOKENS);
    if count <= most {
        return Ok(());
    }
    let cause = if most < MAX_TOKENS { ", which is all that --memory-limit has room for" } else { "" };
    Err(Error::exhausted(format!(
        "the statement has more than {most} tokens{cause}. Constants in an IN list and rows of VALUES do not count. \
         Send other large data as an ingest."
    )))
}

/// The tokens of a statement, with its long lists [packed](crate::packed).
pub(super) fn tokenize(text: &str) -> Result<Tokens> {
    if text.len() > MAX_TEXT_BYTES {
        return Err(Error::exhausted("the SQL text is longer than 16 MiB. Send large data as an ingest."));
    }
    let text = text.trim_start_matches('\u{feff}');
    if text.len() <= SHORT_TEXT_BYTES {
        return tokenize_whole(text, START, 0);
    }
    let packing = pack(text);
    check_token_count(packing.token_count)?;
    if packing.most_items > MAX_LIST_ITEMS {
        return Err(Error::exhausted(format!(
            "an array, a call or a SELECT has more than {MAX_LIST_ITEMS} items. Use IN or VALUES for longer lists."
        )));
    }
    let (mut tokens, mut offset, mut place, mut parameters) = (Vec::new(), 0, START, Parameters::default());
    for Run { range: run, has_rows } in packing.runs {
        let (before, items) = (&text[offset..=run.start], &text[run.start + 1..run.end]);
        tokens.extend(parameters.number(read(before, place)?)?);
        let comma = tokens.last().map_or(place, |comma| comma.span.start);
        let packed = Token::Placeholder(Packed { text: items, parameters_before: parameters.anonymous }.name());
        place = after(before, place);
        if items.contains(['?', '$']) {
            parameters.number(read(items, place)?)?;
        }
        place = after(items, place);
        let all = if has_rows { vec![Token::LParen, packed, Token::RParen] } else { vec![packed] };
        tokens.extend(all.into_iter().map(|token| TokenWithSpan::new(token, Span::new(comma, place))));
        offset = run.end;
    }
    tokens.extend(parameters.number(read(&text[offset..], place)?)?);
    prepare(tokens, &parameters)
}

/// The tokens of text that begins at `start` in its statement, after this many `?`.
pub(super) fn tokenize_whole(text: &str, start: Location, parameters_before: usize) -> Result<Tokens> {
    let mut parameters = Parameters { anonymous: parameters_before, highest: 0 };
    prepare(parameters.number(read(text, start)?)?, &parameters)
}

/// Where text that begins at `start` ends.
fn after(text: &str, start: Location) -> Location {
    match text.rsplit_once('\n') {
        Some((lines, last)) => {
            Location::new(start.line + 1 + lines.matches('\n').count() as u64, 1 + last.chars().count() as u64)
        }
        None => Location::new(start.line, start.column + text.chars().count() as u64),
    }
}

fn read(text: &str, start: Location) -> Result<Vec<TokenWithSpan>> {
    checkpoint()?;
    let moved = |Location { line, column }| {
        Location::new(line + start.line - 1, if line == 1 { column + start.column - 1 } else { column })
    };
    let mut tokens = Tokenizer::new(&Lakehouse, text).tokenize_with_location().map_err(|error| {
        let Location { line, column } = moved(error.location);
        Error::invalid(format!("syntax error: {} at line {line}, column {column}", error.message))
    })?;
    tokens.iter_mut().for_each(|TokenWithSpan { span, .. }| *span = Span::new(moved(span.start), moved(span.end)));
    checkpoint()?;
    Ok(tokens)
}

fn prepare(tokens: Vec<TokenWithSpan>, parameters: &Parameters) -> Result<Tokens> {
    let mut tokens = read_hints(tokens)?;
    refuse_misread(&tokens)?;
    tokens.retain(is_significant);
    check_depth(&tokens)?;
    let parameter_count = parameters.anonymous.max(parameters.highest);
    put_aliases_before_samples(&mut tokens);
    Ok(Tokens { tokens: disambiguate(mark_lambdas(end_lateral_views(respell(tokens)))), parameter_count })
}

fn is_significant(token: &TokenWithSpan) -> bool {
    !matches!(token.token, Token::Whitespace(_))
}

pub(super) fn keyword(token: Option<&TokenWithSpan>) -> Keyword {
    match token.map(|token| &token.token) {
        Some(Token::Word(word)) => word.keyword,
        _ => Keyword::NoKeyword,
    }
}

/// The parameters of a statement so far.
#[derive(Default)]
struct Parameters {
    anonymous: usize,
    highest: usize,
}

impl Parameters {
    /// Turns each `?` into `$n`.
    fn number(&mut self, mut tokens: Vec<TokenWithSpan>) -> Result<Vec<TokenWithSpan>> {
        for token in &mut tokens {
            let Token::Placeholder(name) = &mut token.token else { continue };
            let number = if name == "?" {
                self.anonymous += 1;
                self.anonymous
            } else {
                let number = name.get(1..).and_then(|digits| digits.parse().ok());
                let number = number.filter(|number| (1..=MAX_PARAMETERS).contains(number));
                let number =
                    number.ok_or_else(|| Error::invalid(format!("{name} is no parameter. Use ?, or $1, $2.")))?;
                self.highest = self.highest.max(number);
                number
            };
            *name = format!("${number}");
        }
        if self.anonymous > 0 && self.highest > 0 {
            return Err(Error::invalid("a statement cannot mix the parameters ? and $n"));
        }
        if self.anonymous > MAX_PARAMETERS {
            return Err(Error::exhausted(format!(
                "the statement has more than {MAX_PARAMETERS} parameters. Bind many rows to one row of VALUES."
            )));
        }
        Ok(tokens)
    }
}
