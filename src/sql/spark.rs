//! Tells whether the text of a view that Spark wrote means the same here.

use boathouse_base::error::Result;
use sqlparser::keywords::Keyword;
use sqlparser::tokenizer::Token;

use crate::tokens;

/// The functions under "Where Spark differs" in the docs.
const DIFFER_IN_SPARK: &str = "any_value array_append array_position array_prepend arrays_zip base64 collect_list \
    collect_set concat date_part datepart extract log regexp_replace struct substr substring typeof xxhash64";

/// The first thing in a query of Spark's that would give other rows here, as it is written.
pub fn spark_difference(sql: &str) -> Result<Option<String>> {
    let tokens = tokens::tokenize_whole(sql, tokens::START, 0)?.tokens;
    let has = |keyword| tokens.iter().any(|it| matches!(&it.token, Token::Word(word) if word.keyword == keyword));
    // The two put NULL at opposite ends, which shows in a window or under a LIMIT.
    let order_shows = (has(Keyword::OVER) || has(Keyword::LIMIT) || has(Keyword::OFFSET)) && !has(Keyword::NULLS);
    let mut tokens = tokens.iter().map(|it| &it.token).peekable();
    while let Some(token) = tokens.next() {
        let differs = match token {
            Token::Div | Token::LBracket => true,
            Token::SingleQuotedString(text) => text.contains(['\\', '\'']),
            Token::Word(word) if word.quote_style.is_some() => word.quote_style == Some('"'),
            Token::Word(word) if word.keyword == Keyword::ORDER => order_shows,
            Token::Word(word) if word.keyword == Keyword::TIMESTAMP => true,
            Token::Word(word) if tokens.peek() == Some(&&Token::LParen) => {
                DIFFER_IN_SPARK.split(' ').any(|name| name.eq_ignore_ascii_case(&word.value))
            }
            _ => false,
        };
        if differs {
            return Ok(Some(token.to_string()));
        }
    }
    Ok(None)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_spark_reads_otherwise_is_named() {
        for (sql, expected) in [
            ("SELECT `a b`, log, upper('x') FROM t ORDER BY 1", None),
            ("SELECT a / 2", Some("/")),
            ("SELECT \"a\"", Some("\"a\"")),
            ("SELECT Concat(a, b)", Some("Concat")),
            ("SELECT rank() OVER (ORDER BY a)", Some("ORDER")),
        ] {
            assert_eq!(spark_difference(sql).unwrap().as_deref(), expected, "{sql}");
        }
    }
}
