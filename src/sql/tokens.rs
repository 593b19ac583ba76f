//! Turns text into the tokens that the parser reads.

use boathouse_base::error::{Error, Result};
use sqlparser::keywords::Keyword;
use sqlparser::tokenizer::{Token, TokenWithSpan, Tokenizer};

use crate::depth::check_depth;
use crate::dialect::Lakehouse;
use crate::hints::read_hints;
use crate::lambdas::mark_lambdas;
use crate::lexical::{disambiguate, refuse_misread};
use crate::respell::{end_lateral_views, put_aliases_before_samples, respell};

const MAX_TEXT_BYTES: usize = 16 << 20;
const PREVIEW_BYTES: usize = 256 << 10;
const MAX_PARAMETERS: usize = 1 << 20;

pub(super) struct Tokens {
    /// Without comments, and without the white space that was written.
    pub tokens: Vec<TokenWithSpan>,
    pub parameter_count: usize,
}

pub(super) fn tokenize(text: &str) -> Result<Tokens> {
    if text.len() > MAX_TEXT_BYTES {
        return Err(Error::exhausted("the SQL text is longer than 16 MiB. Send large data as an ingest."));
    }
    let text = text.trim_start_matches('\u{feff}');
    if text.len() > PREVIEW_BYTES {
        // A token takes about 100 bytes, so text that goes too deep from its start is refused before it is all read.
        let mut first = Vec::new();
        _ = Tokenizer::new(&Lakehouse, &text[..text.floor_char_boundary(PREVIEW_BYTES)])
            .tokenize_with_location_into_buf(&mut first);
        first.retain(is_significant);
        first.pop();
        check_depth(&first)?;
    }
    let tokens = Tokenizer::new(&Lakehouse, text).tokenize_with_location().map_err(|error| {
        let (line, column) = (error.location.line, error.location.column);
        Error::invalid(format!("syntax error: {} at line {line}, column {column}", error.message))
    })?;
    let mut tokens = read_hints(tokens)?;
    refuse_misread(&tokens)?;
    tokens.retain(is_significant);
    check_depth(&tokens)?;
    let parameter_count = number_parameters(&mut tokens)?;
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

/// Turns each `?` into `$n`, and returns how many parameters there are.
fn number_parameters(tokens: &mut [TokenWithSpan]) -> Result<usize> {
    let (mut anonymous, mut highest) = (0, 0);
    for token in tokens {
        let Token::Placeholder(name) = &mut token.token else { continue };
        let number = if name == "?" {
            anonymous += 1;
            anonymous
        } else {
            let number = name.get(1..).and_then(|digits| digits.parse().ok());
            let number = number.filter(|number| (1..=MAX_PARAMETERS).contains(number));
            let number = number.ok_or_else(|| Error::invalid(format!("{name} is no parameter. Use ?, or $1, $2.")))?;
            highest = highest.max(number);
            number
        };
        *name = format!("${number}");
    }
    if anonymous > 0 && highest > 0 {
        return Err(Error::invalid("a statement cannot mix the parameters ? and $n"));
    }
    Ok(anonymous.max(highest))
}
