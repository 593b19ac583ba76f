//! LIKE, ILIKE and SIMILAR TO.

use std::sync::Arc;

use arrow::array::{ArrayRef, BooleanArray, BooleanBuilder, StringViewArray};
use arrow::compute::{ilike, like};
use arrow::datatypes::DataType;
use boathouse_base::error::{Error, Result};
use boathouse_base::interrupt::checkpoint;
use boathouse_variant::is_variant;
use datafusion::logical_expr::{Expr, Like};
use sqlparser::ast::ValueWithSpan;

use crate::binder::call::Call;
use crate::binder::context::{Binder, Typed};
use crate::binder::functions::matcher::Matcher;
use crate::binder::routines::Routine;
use crate::binder::scope::Scope;
use crate::binder::types::{refuse_variant, type_name};

impl Binder<'_> {
    pub fn like(&self, operands: [Typed; 2], escape: Option<ValueWithSpan>, ignores_case: bool) -> Result<Expr> {
        let [value, pattern] = self.pattern_operands(operands, escape, Routine::LIKE_PATTERN, "LIKE")?;
        if pattern.expr.as_literal().is_none() || pattern.as_text().is_some_and(|it| may_be_slow(it, ignores_case)) {
            let routine = if ignores_case { Routine::ILIKE } else { Routine::LIKE };
            return Ok(self.kernel(routine, DataType::Boolean).call([value, pattern]).expr);
        }
        Ok(Expr::Like(Like::new(false, value.expr.into(), pattern.expr.into(), None, ignores_case)))
    }

    /// `x LIKE ANY (a, b)`. NOT LIKE ANY holds if one of the patterns does not match.
    pub(super) fn like_any(
        &mut self,
        [value, patterns]: [sqlparser::ast::Expr; 2],
        negated: bool,
        ignores_case: bool,
        scope: &Scope<'_>,
    ) -> Result<Typed> {
        let value = self.expr(value, scope)?;
        let value = self.copyable(value)?;
        let patterns = match patterns {
            sqlparser::ast::Expr::Tuple(all) => all,
            only => vec![only],
        };
        let test = |pattern| {
            Ok(super::negated_if(
                negated,
                self.expr(pattern, scope)
                    .and_then(|pattern| self.like([value.clone(), pattern], None, ignores_case))?,
            )
            .expr)
        };
        Ok(Typed::boolean(super::balanced(
            patterns.into_iter().map(test).collect::<Result<_>>()?,
            datafusion::logical_expr::Operator::Or,
        )))
    }

    pub(super) fn similar_to(&self, operands: [Typed; 2], escape: Option<ValueWithSpan>) -> Result<Expr> {
        let operands = self.pattern_operands(operands, escape, Routine::SIMILAR_PATTERN, "SIMILAR TO")?;
        Ok(self.call("regexp_like", operands.into())?.expr)
    }

    /// The text, and the pattern as `translation` spells it.
    fn pattern_operands(
        &self,
        [value, pattern]: [Typed; 2],
        escape: Option<ValueWithSpan>,
        translation: Routine,
        operator: &str,
    ) -> Result<[Typed; 2]> {
        let escape = escape.map_or(Some("\\".into()), |escape| escape.value.into_string());
        let escape = escape.filter(|escape| escape.chars().count() <= 1);
        let escape = escape.ok_or_else(|| Error::invalid("ESCAPE takes one character, or '' for none"))?;
        let text = |operand: Typed| match &operand.data_type {
            variant if is_variant(variant) => Ok(self.variant_as_text(operand)),
            text if text.is_string() || text.is_null() => self.coerce(operand, &DataType::Utf8View),
            other => {
                refuse_variant(&operand, &format!("used in {operator}"))?;
                Err(Error::invalid(format!("{operator} needs a STRING, not {}. CAST it first.", type_name(other))))
            }
        };
        let pattern = self.kernel(translation, DataType::Utf8View).call([text(pattern)?, Typed::literal(escape)]);
        Ok([text(value)?, pattern.folded()])
    }
}

/// Whether one text can take long, as with `%a_a_a_…`. Arrow could not be stopped meanwhile.
fn may_be_slow(pattern: &str, ignores_case: bool) -> bool {
    const MAX_QUICK_BYTES: usize = 256;
    const MAX_QUICK_GAPS: usize = 8;
    let Some((_, floating)) = pattern.split_once('%') else { return false };
    floating.matches('_').count() > MAX_QUICK_GAPS
        || (floating.len() > MAX_QUICK_BYTES && (ignores_case || floating.trim_end_matches('%').contains(['%', '_'])))
}

/// Arrow compiles each row's pattern, which for a whole batch can take many seconds.
pub fn match_each(call: &Call<'_>, ignores_case: bool) -> Result<ArrayRef> {
    const ROWS_AT_ONCE: usize = 64;
    let texts = call.texts(1)?;
    if (0..call.row_count).any(|row| texts.get(row).is_some_and(|pattern| may_be_slow(pattern, ignores_case))) {
        return match_stoppably(call, ignores_case);
    }
    let test = if ignores_case { ilike } else { like };
    let (values, patterns) = (call.array(0)?, call.datum(1)?);
    let (each, false) = patterns.get() else { return Ok(Arc::new(test(&values, patterns.as_ref())?)) };
    let mut matches = BooleanBuilder::with_capacity(call.row_count);
    for start in (0..call.row_count).step_by(ROWS_AT_ONCE) {
        checkpoint()?;
        let length = ROWS_AT_ONCE.min(call.row_count - start);
        matches.append_array(&test(&values.slice(start, length), &each.slice(start, length))?);
    }
    Ok(Arc::new(matches.finish()))
}

fn match_stoppably(call: &Call<'_>, ignores_case: bool) -> Result<ArrayRef> {
    let (values, patterns, flags) = (call.texts(0)?, call.texts(1)?, if ignores_case { "(?si)" } else { "(?s)" });
    let mut last: Option<(&str, Matcher)> = None;
    let test = |row| {
        checkpoint()?;
        let Some((value, pattern)) = values.get(row).zip(patterns.get(row)) else { return Ok(None) };
        let (_, matcher) = match &mut last {
            Some(known) if known.0 == pattern => known,
            _ => last.insert((pattern, Matcher::new(flags, &like_as_regex(pattern))?)),
        };
        matcher.is_match(value).map(Some)
    };
    Ok(Arc::new((0..call.row_count).map(test).collect::<Result<BooleanArray>>()?))
}

fn like_as_regex(pattern: &str) -> String {
    let part = |marked| match marked {
        ('%', false) => ".*".into(),
        ('_', false) => ".".into(),
        (c, _) => regex::escape(char::encode_utf8(c, &mut [0; 4])),
    };
    format!("^{}$", marked(pattern, Some('\\')).into_iter().map(part).collect::<String>())
}

/// Each character of a pattern, and whether it was escaped.
fn marked(pattern: &str, escape: Option<char>) -> Vec<(char, bool)> {
    let (mut chars, mut marked) = (pattern.chars(), Vec::new());
    while let Some(c) = chars.next() {
        // An escape at the end stands for itself.
        marked.push(if Some(c) == escape { (chars.next().unwrap_or(c), true) } else { (c, false) });
    }
    marked
}

/// Rewrites each pattern with `write`, which is given its [`marked`] characters.
fn translate(call: &Call<'_>, write: impl Fn(Vec<(char, bool)>) -> String) -> Result<ArrayRef> {
    let (patterns, escape) = (call.texts(0)?, call.constant_text(1)?.chars().next());
    let translated = |pattern: &str| write(marked(pattern, escape));
    Ok(Arc::new((0..call.row_count).map(|row| patterns.get(row).map(translated)).collect::<StringViewArray>()))
}

/// Arrow's patterns escape with a backslash.
pub fn like_patterns(call: &Call<'_>) -> Result<ArrayRef> {
    translate(call, |chars| {
        let needs_escape = |(c, is_escaped): (char, bool)| c == '\\' || (is_escaped && matches!(c, '%' | '_'));
        chars
            .into_iter()
            .flat_map(|marked| needs_escape(marked).then_some('\\').into_iter().chain([marked.0]))
            .collect()
    })
}

/// As regular expressions that match the whole text.
pub fn similar_patterns(call: &Call<'_>) -> Result<ArrayRef> {
    translate(call, |chars| {
        let (mut regex, mut depth) = (String::from("(?s)^(?:"), 0_usize);
        for (c, is_escaped) in chars {
            match c {
                // As in PostgreSQL, `\d` is a digit.
                _ if is_escaped && "dDsSwW".contains(c) => regex.extend(['\\', c]),
                '%' if !is_escaped && depth == 0 => regex.push_str(".*"),
                '_' if !is_escaped && depth == 0 => regex.push('.'),
                '^' | '-' if !is_escaped && depth > 0 => regex.push(c),
                '[' | ']' if !is_escaped => {
                    depth = if c == '[' { depth + 1 } else { depth.saturating_sub(1) };
                    regex.push(c);
                }
                '|' | '*' | '+' | '?' | '(' | ')' | '{' | '}' if !is_escaped => regex.push(c),
                _ => regex.push_str(&regex::escape(c.encode_utf8(&mut [0; 4]))),
            }
        }
        regex + ")$"
    })
}
