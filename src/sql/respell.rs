//! Rewrites the syntax that sqlparser lacks or misreads into tokens that it takes.

use sqlparser::keywords::Keyword;
use sqlparser::tokenizer::{Token, TokenWithSpan};

use crate::tokens::keyword;

/// sqlparser's `VERSION AS OF` takes no tag, so versions travel as `FOR SYSTEM_TIME AS OF`, and times as `TIMESTAMP AS OF`.
/// Its ASOF JOIN needs a MATCH_CONDITION, so one without travels as a GLOBAL JOIN.
pub(super) fn respell(tokens: Vec<TokenWithSpan>) -> Vec<TokenWithSpan> {
    let mut done: Vec<TokenWithSpan> = Vec::with_capacity(tokens.len());
    let mut rest = tokens.into_iter();
    while let Some(token) = rest.next() {
        let ahead = rest.as_slice();
        let is_as_of = keyword(ahead.first()) == Keyword::AS && keyword(ahead.get(1)) == Keyword::OF && ahead.len() > 2;
        let words: &[&str] = match keyword(Some(&token)) {
            Keyword::VERSION if is_as_of => &["FOR", "SYSTEM_TIME"],
            Keyword::TIME | Keyword::TIMESTAMP | Keyword::SYSTEM_TIME if is_as_of => &["TIMESTAMP"],
            Keyword::ASOF if is_asof_join_with_on(ahead) => &["GLOBAL"],
            Keyword::ROW if opens_fields(ahead, done.last()) => &["STRUCT"],
            _ => {
                done.push(token);
                continue;
            }
        };
        if is_as_of && keyword(done.last()) == Keyword::FOR {
            done.pop();
        }
        done.extend(words.iter().map(|word| TokenWithSpan::new(Token::make_keyword(word), token.span)));
    }
    done
}

/// `ahead` follows the word ASOF.
fn is_asof_join_with_on(ahead: &[TokenWithSpan]) -> bool {
    use Keyword as K;
    let mut depth = 0;
    let outermost = ahead.iter().filter(|token| {
        depth += i32::from(token.token == Token::LParen) - i32::from(token.token == Token::RParen);
        depth == 0
    });
    let mut keywords = outermost.map(|token| keyword(Some(token)));
    keywords.find(|word| !matches!(word, K::INNER | K::LEFT | K::RIGHT | K::FULL | K::OUTER)) == Some(K::JOIN)
        && keywords.find(|word| matches!(word, K::ON | K::USING | K::JOIN | K::MATCH_CONDITION))
            != Some(K::MATCH_CONDITION)
}

/// Spark writes `t TABLESAMPLE (…) alias`, and the standard `t alias TABLESAMPLE (…)`. sqlparser takes only one order.
pub(super) fn put_aliases_before_samples(tokens: &mut [TokenWithSpan]) {
    // For each open parenthesis, where its TABLESAMPLE is.
    let mut open = Vec::new();
    for index in 1..tokens.len() {
        match tokens[index].token {
            Token::LParen => open.push(Some(index - 1).filter(|at| keyword(tokens.get(*at)) == Keyword::TABLESAMPLE)),
            Token::RParen => {
                let Some(start) = open.pop().flatten() else { continue };
                let length = match tokens.get(index + 1).map(|token| &token.token) {
                    Some(Token::Word(word)) if word.keyword == Keyword::NoKeyword => 1,
                    Some(Token::Word(word)) if word.keyword == Keyword::AS && index + 2 < tokens.len() => 2,
                    _ => continue,
                };
                tokens[start..=index + length].rotate_right(length);
            }
            _ => {}
        }
    }
}

/// sqlparser would take the ORDER in `LATERAL VIEW explode(x) t ORDER BY` for a column's name. An empty name goes first.
pub(super) fn end_lateral_views(tokens: Vec<TokenWithSpan>) -> Vec<TokenWithSpan> {
    use Keyword as K;
    const CLAUSES: &[Keyword] =
        &[K::ORDER, K::LIMIT, K::OFFSET, K::FETCH, K::UNION, K::INTERSECT, K::EXCEPT, K::MINUS, K::WINDOW, K::QUALIFY];
    let is = |token: &TokenWithSpan, any: &[Keyword]| matches!(&token.token, Token::Word(word) if any.contains(&word.keyword));
    let mut done: Vec<TokenWithSpan> = Vec::with_capacity(tokens.len());
    // The depths at which a LATERAL VIEW's call is open, and where the clause after the last one's name would be.
    let (mut depth, mut open, mut after_name) = (0_usize, Vec::new(), None);
    for token in tokens {
        match token.token {
            Token::LParen => depth += 1,
            Token::RParen => {
                depth = depth.saturating_sub(1);
                if open.pop_if(|start| *start == depth).is_some() {
                    after_name = Some(done.len() + 2);
                }
            }
            _ if is(&token, &[K::VIEW]) && done.last().is_some_and(|last| is(last, &[K::LATERAL])) => open.push(depth),
            _ if after_name == Some(done.len()) && is(&token, CLAUSES) => {
                done.push(TokenWithSpan::new(Token::make_word("", Some('"')), token.span));
            }
            _ => {}
        }
        done.push(token);
    }
    done
}

/// Tells the type `ROW<a INT>` from a comparison with a column called `row`.
fn opens_fields(ahead: &[TokenWithSpan], before: Option<&TokenWithSpan>) -> bool {
    let starts_condition = |token: &Token| {
        use Keyword as K;
        matches!(token, Token::Word(word) if matches!(word.keyword, K::WHERE | K::AND | K::OR | K::ON | K::WHEN | K::SELECT))
    };
    let [open, name, after, ..] = ahead else { return false };
    open.token == Token::Lt
        && matches!(name.token, Token::Word(_))
        && matches!(after.token, Token::Word(_) | Token::Colon)
        && before.is_some_and(|before| before.token != Token::Period && !starts_condition(&before.token))
}
