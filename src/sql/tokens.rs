//! Turns text into the tokens that the parser reads, and enforces the limits on its size and depth.

use boathouse_base::error::{Error, Result};
use sqlparser::keywords::Keyword;
use sqlparser::tokenizer::{Token, TokenWithSpan, Tokenizer};

use crate::dialect::Lakehouse;
use crate::hints::read_hints;
use crate::lambdas::mark_lambdas;
use crate::lexical::{disambiguate, refuse_misread};

const MAX_TEXT_BYTES: usize = 16 << 20;
const MAX_DEPTH: usize = 100;
/// sqlparser counts up to four levels for one subquery.
pub(super) const MAX_RECURSION: usize = 4 * MAX_DEPTH + 8;
const PREVIEW_BYTES: usize = 256 << 10;
const MAX_PARAMETERS: usize = 1 << 20;

// A chain such as `a OR b OR c` is a tree as deep as it is long, and trees are walked and dropped by recursion.
const MAX_CHAINED_OPERATORS: usize = 4096;
const MAX_CHAINED_RELATIONS: usize = 2048;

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

fn keyword(token: Option<&TokenWithSpan>) -> Keyword {
    match token.map(|token| &token.token) {
        Some(Token::Word(word)) => word.keyword,
        _ => Keyword::NoKeyword,
    }
}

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

fn check_depth(tokens: &[TokenWithSpan]) -> Result<()> {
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

/// Rewrites the spellings that sqlparser lacks into ones that it has.
///
/// Its `VERSION AS OF` takes no tag, so versions travel as `FOR SYSTEM_TIME AS OF`, and times as `TIMESTAMP AS OF`.
/// Its ASOF JOIN needs a MATCH_CONDITION, so one without travels as a GLOBAL JOIN.
fn respell(tokens: Vec<TokenWithSpan>) -> Vec<TokenWithSpan> {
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
fn put_aliases_before_samples(tokens: &mut [TokenWithSpan]) {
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
fn end_lateral_views(tokens: Vec<TokenWithSpan>) -> Vec<TokenWithSpan> {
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
