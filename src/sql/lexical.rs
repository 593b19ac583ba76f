//! Refuses or marks the tokens that sqlparser would silently misread.

use boathouse_base::error::{Error, Result};
use sqlparser::keywords::Keyword;
use sqlparser::tokenizer::{Token, TokenWithSpan, Whitespace};

use crate::tokens::keyword;

/// `tokens` still have their white space and comments.
pub(super) fn refuse_misread(tokens: &[TokenWithSpan]) -> Result<()> {
    let mut last_significant = &Token::EOF;
    let mut last = &Token::EOF;
    for TokenWithSpan { token, span } in tokens {
        let at = || format!("at line {}, column {}", span.start.line, span.start.column);
        match (last, last_significant, token) {
            // The rest of `10d` or `1e` would become an alias.
            (Token::Number(digits, _), _, Token::Word(word))
                if word.quote_style.is_none() && !digits.starts_with('.') =>
            {
                return Err(Error::invalid(format!("syntax error: {digits}{word} is no number, {}", at())));
            }
            (_, Token::Word(first), Token::Word(second))
                if first.keyword == Keyword::GLOBAL && starts_join(second.keyword) =>
            {
                return Err(Error::unsupported(format!("GLOBAL JOIN is not supported, {}", at())));
            }
            (_, Token::SingleQuotedString(_), Token::SingleQuotedString(_)) => {
                return Err(Error::invalid(format!(
                    "syntax error: two strings need || or a comma between them, {}",
                    at()
                )));
            }
            _ => {}
        }
        last = token;
        last_significant = if matches!(token, Token::Whitespace(_)) { last_significant } else { token };
    }
    Ok(())
}

fn starts_join(keyword: Keyword) -> bool {
    use Keyword as K;
    matches!(keyword, K::JOIN | K::INNER | K::LEFT | K::RIGHT | K::FULL | K::CROSS | K::NATURAL | K::SEMI | K::ANTI)
}

/// Takes the `_` out of `1_000`, and puts a space before each colon of a slice, by which the dialect tells it from a path.
pub(super) fn disambiguate(tokens: Vec<TokenWithSpan>) -> Vec<TokenWithSpan> {
    let mut done: Vec<TokenWithSpan> = Vec::with_capacity(tokens.len());
    // For each open bracket, whether it is a subscript's.
    let mut open: Vec<bool> = Vec::new();
    for mut token in tokens {
        match &mut token.token {
            Token::Number(digits, _) => digits.retain(|c| c != '_'),
            // sqlparser would read `f(CASE value …` as the argument CASE, named as in `json_object(k VALUE v)`.
            Token::Word(word)
                if word.keyword == Keyword::VALUE && matches!(keyword(done.last()), Keyword::CASE | Keyword::NOT) =>
            {
                word.keyword = Keyword::NoKeyword;
            }
            Token::LBracket => open.push(done.last().is_some_and(|before| ends_operand(&before.token))),
            Token::LParen | Token::LBrace => open.push(false),
            Token::RBracket | Token::RParen | Token::RBrace => _ = open.pop(),
            Token::Colon if open.last() == Some(&true) => {
                done.push(TokenWithSpan::new(Token::Whitespace(Whitespace::Space), token.span));
            }
            _ => {}
        }
        done.push(token);
    }
    done
}

fn ends_operand(token: &Token) -> bool {
    use Keyword as K;
    const BEFORE_A_VALUE: &[Keyword] = &[
        K::ALL,
        K::AND,
        K::ARRAY,
        K::BETWEEN,
        K::BY,
        K::CASE,
        K::DISTINCT,
        K::ELSE,
        K::FROM,
        K::HAVING,
        K::NOT,
        K::ON,
        K::OR,
        K::QUALIFY,
        K::SELECT,
        K::THEN,
        K::WHEN,
        K::WHERE,
    ];
    match token {
        Token::Word(word) => !BEFORE_A_VALUE.contains(&word.keyword),
        other => matches!(other, Token::RParen | Token::RBracket | Token::Placeholder(_)),
    }
}
