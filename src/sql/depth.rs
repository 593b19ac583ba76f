//! Refuses SQL whose tree would be too deep, before it is parsed.

use boathouse_base::error::{Error, Result};
use sqlparser::keywords::Keyword;
use sqlparser::tokenizer::{Token, TokenWithSpan};

use crate::tokens::keyword;

const MAX_DEPTH: usize = 100;
/// sqlparser counts up to four levels for one subquery.
pub(super) const MAX_RECURSION: usize = 4 * MAX_DEPTH + 8;

// A chain such as `a OR b OR c` is a tree as deep as it is long, and trees are walked and dropped by recursion.
const MAX_CHAINED_OPERATORS: usize = 4096;
const MAX_CHAINED_RELATIONS: usize = 2048;

#[derive(Clone, Copy, Default)]
struct Chains {
    operators: usize,
    relations: usize,
    /// These nest without brackets. A type's `<` may also be a comparison, so types are counted as a chain.
    open_types: usize,
    open_cases: usize,
}

impl Chains {
    /// What only the tokens before it can tell of a token.
    fn follow(&mut self, before: &[TokenWithSpan], token: &TokenWithSpan) {
        use Keyword as K;
        let is_period = |back: usize| before.iter().nth_back(back).is_some_and(|token| token.token == Token::Period);
        match (keyword(before.last()), &token.token, keyword(Some(token))) {
            (K::STRUCT | K::ROW | K::MAP | K::ARRAY, Token::Lt, _) => self.open_types += 1,
            (_, Token::Gt, _) => self.open_types = self.open_types.saturating_sub(1),
            (_, Token::ShiftRight, _) => self.open_types = self.open_types.saturating_sub(2),
            (K::CASE, Token::Word(_), K::WHEN) => self.open_cases += 1,
            (_, _, K::END) => self.open_cases = self.open_cases.saturating_sub(1),
            (K::INTERVAL, _, K::INTERVAL) => self.operators += 1,
            (_, Token::Period, _) if is_period(1) && is_period(3) && is_period(5) => self.operators += 1,
            _ => {}
        }
    }
}

pub(super) fn check_depth(tokens: &[TokenWithSpan]) -> Result<()> {
    use Keyword as K;
    // A level's counts start from those of the level around it.
    let mut outer: Vec<Chains> = Vec::new();
    let mut chains = Chains::default();
    for (index, token) in tokens.iter().enumerate() {
        chains.follow(&tokens[..index], token);
        let at_start = outer.last().map_or(0, |chains| chains.operators);
        match &token.token {
            Token::LParen | Token::LBracket | Token::LBrace => {
                chains.operators += usize::from(token.token == Token::LBracket);
                // Each `[]` after a type nests it once more.
                if tokens[index..].chunks(2).take(MAX_DEPTH + 1).take_while(|pair| is_empty_brackets(pair)).count()
                    > MAX_DEPTH
                {
                    return Err(too_deep());
                }
                outer.push(chains);
            }
            Token::RParen | Token::RBracket | Token::RBrace => chains = outer.pop().unwrap_or(chains),
            Token::Comma => chains.operators = at_start,
            Token::Word(word) => match word.keyword {
                K::WHEN | K::SELECT => chains.operators = at_start,
                K::UNION | K::INTERSECT | K::EXCEPT | K::MINUS | K::JOIN | K::LATERAL | K::PIVOT | K::UNPIVOT => {
                    chains.relations += 1;
                }
                K::AND | K::OR | K::XOR | K::IS | K::NOT | K::IN | K::AT | K::DIV | K::LIKE | K::ILIKE | K::RLIKE => {
                    chains.operators += 1;
                }
                K::REGEXP | K::SIMILAR | K::OVERLAPS | K::OPERATOR | K::MEMBER | K::MATCH => chains.operators += 1,
                _ => {}
            },
            Token::Number(..) | Token::SingleQuotedString(_) | Token::Placeholder(_) | Token::Period => {}
            _ => chains.operators += 1,
        }
        if outer.len() > MAX_DEPTH || chains.open_cases > MAX_RECURSION || chains.open_types > MAX_CHAINED_OPERATORS {
            return Err(too_deep());
        }
        if chains.operators > MAX_CHAINED_OPERATORS {
            return Err(Error::exhausted(format!(
                "an expression has more than {MAX_CHAINED_OPERATORS} operators. Use IN or a join for long lists."
            )));
        }
        if chains.relations > MAX_CHAINED_RELATIONS {
            return Err(Error::exhausted(format!(
                "a query has more than {MAX_CHAINED_RELATIONS} joins and set operations. Use VALUES for long lists."
            )));
        }
    }
    Ok(())
}

fn is_empty_brackets(pair: &[TokenWithSpan]) -> bool {
    matches!(pair, [open, close] if open.token == Token::LBracket && close.token == Token::RBracket)
}

pub(super) fn too_deep() -> Error {
    Error::exhausted(format!("the SQL is nested more than {MAX_DEPTH} deep"))
}
