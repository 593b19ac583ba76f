//! Hints. Flink's `/*+ OPTIONS(…) */` after a table's name is read as time travel, and any other is refused by name.

use boathouse_base::error::{Error, Result};
use sqlparser::keywords::Keyword;
use sqlparser::tokenizer::{Token, TokenWithSpan, Tokenizer, Whitespace};

use crate::dialect::Lakehouse;

/// The options of time travel, each with the values of `scan.mode` that go with it.
const POINTS: [(&str, &[&str]); 6] = [
    ("scan.snapshot-id", &["from-snapshot", "from-snapshot-full"]),
    ("scan.tag-name", &["from-snapshot"]),
    ("scan.version", &["from-snapshot"]),
    ("scan.watermark", &["from-snapshot"]),
    ("scan.timestamp", &["from-timestamp"]),
    ("scan.timestamp-millis", &["from-timestamp"]),
];

/// Turns each hint into `VERSION AS OF ('key', 'value')`. `tokens` still have their white space and comments.
pub(super) fn read_hints(tokens: Vec<TokenWithSpan>) -> Result<Vec<TokenWithSpan>> {
    let hint_of = |token: &TokenWithSpan| match &token.token {
        Token::Whitespace(Whitespace::MultiLineComment(text)) => text.strip_prefix('+').map(str::to_owned),
        _ => None,
    };
    if !tokens.iter().any(|token| hint_of(token).is_some()) {
        return Ok(tokens);
    }
    let mut done: Vec<TokenWithSpan> = Vec::with_capacity(tokens.len());
    for token in tokens {
        let Some(hint) = hint_of(&token) else {
            done.push(token);
            continue;
        };
        let at = format!("at line {}, column {}", token.span.start.line, token.span.start.column);
        let (key, value) = point_in_history(&hint).map_err(|error| error.context(&at))?;
        if !ends_in_read_table(&done) {
            return Err(Error::invalid(format!(
                "the hint OPTIONS {at} must stand right after the name of a table that is read, before its alias"
            )));
        }
        let words = ["VERSION", "AS", "OF"].map(Token::make_keyword);
        let (key, value) = (Token::SingleQuotedString(key), Token::SingleQuotedString(value));
        let clause = words.into_iter().chain([Token::LParen, key, Token::Comma, value, Token::RParen]);
        done.extend(clause.map(|new| TokenWithSpan::new(new, token.span)));
    }
    Ok(done)
}

fn ends_in_read_table(tokens: &[TokenWithSpan]) -> bool {
    let mut before = tokens.iter().rev().map(|it| &it.token).filter(|it| !matches!(it, Token::Whitespace(_)));
    while let Some(Token::Word(_)) = before.next() {
        match before.next() {
            Some(Token::Period) => {}
            Some(Token::Word(word)) if word.keyword == Keyword::FROM => {
                return !matches!(before.next(), Some(Token::Word(word)) if word.keyword == Keyword::DELETE);
            }
            Some(Token::Word(word)) => return matches!(word.keyword, Keyword::JOIN | Keyword::USING),
            other => return matches!(other, Some(Token::Comma | Token::LParen)),
        }
    }
    false
}

fn point_in_history(hint: &str) -> Result<(String, String)> {
    let mut options = options_of(hint)?;
    let modes: Vec<_> = options.extract_if(.., |(key, _)| key == "scan.mode").collect();
    let keys = POINTS.map(|(key, _)| key).join(", ");
    if let Some((key, _)) = options.iter().find(|(key, _)| POINTS.iter().all(|(known, _)| known != key)) {
        return Err(Error::unsupported(format!("the option '{key}' is not supported. OPTIONS takes one of {keys}.")));
    }
    let fits = |mode: &str| {
        let mut chosen = POINTS.iter().filter(|(known, _)| options.iter().any(|(key, _)| key == known));
        chosen.any(|(_, modes)| mode == "default" || modes.contains(&mode))
    };
    if let Some((_, mode)) = modes.iter().find(|(_, mode)| !fits(&mode.to_lowercase())) {
        return Err(Error::unsupported(format!("'scan.mode' = '{mode}' is not supported with these options")));
    }
    let [point] = options.try_into().map_err(|_| Error::invalid(format!("OPTIONS takes exactly one of {keys}")))?;
    Ok(point)
}

fn options_of(hint: &str) -> Result<Vec<(String, String)>> {
    let unsupported = |name: &str| {
        Error::unsupported(format!("the hint {name} is not supported. Remove it, or its + to make it a comment."))
    };
    let name = hint.trim_start().split(|c: char| !c.is_alphanumeric() && c != '_').next().unwrap_or_default();
    if !name.eq_ignore_ascii_case("options") {
        return Err(unsupported(if name.is_empty() { "without a name" } else { name }));
    }
    let malformed = || Error::invalid("write it as OPTIONS('key' = 'value')");
    let mut tokens = Tokenizer::new(&Lakehouse, hint).tokenize().map_err(|_| malformed())?;
    tokens.retain(|token| !matches!(token, Token::Whitespace(_)));
    let end = tokens.iter().position(|token| *token == Token::RParen).ok_or_else(malformed)?;
    let ([_, Token::LParen, listed @ ..], [_, rest @ ..]) = tokens.split_at(end) else { return Err(malformed()) };
    match rest {
        [] => {}
        [Token::Comma, Token::Word(other), ..] | [Token::Word(other), ..] => return Err(unsupported(&other.value)),
        _ => return Err(malformed()),
    }
    let option = |pair: &[Token]| match pair {
        [Token::SingleQuotedString(key), Token::Eq, Token::SingleQuotedString(value)] => {
            Ok((key.clone(), value.clone()))
        }
        _ => Err(malformed()),
    };
    listed.split(|token| *token == Token::Comma).map(option).collect()
}
