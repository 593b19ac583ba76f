//! The sqlparser dialect for queries and expressions.

use std::any::TypeId;
use std::cell::Cell;

use boathouse_base::interrupt::checkpoint;
use sqlparser::ast::{BinaryOperator, Expr, TypedString};
use sqlparser::dialect::{Dialect, GenericDialect, Precedence};
use sqlparser::keywords::Keyword;
use sqlparser::parser::{Parser, ParserError};
use sqlparser::tokenizer::Token;

use crate::lambdas;

#[derive(Debug)]
pub(super) struct Lakehouse;

const STEPS_PER_CHECKPOINT: usize = 1024;

thread_local! {
    /// How many more expressions this thread's parser may start.
    static STEPS_LEFT: Cell<usize> = const { Cell::new(usize::MAX) };
}

/// After an error sqlparser tries each level around it a second way, which doubles the time at every level. Once the
/// steps are used up those tries fail at once, and it reports the first error.
pub(super) fn allow_steps(token_count: usize) {
    STEPS_LEFT.set(100_000 + 64 * token_count);
}

macro_rules! enable {
    ($($feature:ident),* $(,)?) => {$(
        fn $feature(&self) -> bool {
            true
        }
    )*};
}

/// Whether the next token, a colon, starts a path as in `v:a`. The colon of a slice has white space before it.
fn is_path(parser: &Parser) -> bool {
    let is_space = |index| matches!(parser.token_at(index).token, Token::Whitespace(_));
    let last = parser.get_current_index();
    !is_space(last)
        && !is_space(last + 1)
        && !matches!(parser.peek_nth_token_ref(1).token, Token::SingleQuotedString(_) | Token::Number(..))
}

impl Dialect for Lakehouse {
    /// sqlparser ties some syntax to a dialect's type instead of a switch.
    fn dialect(&self) -> TypeId {
        TypeId::of::<GenericDialect>()
    }

    fn is_delimited_identifier_start(&self, ch: char) -> bool {
        matches!(ch, '"' | '`')
    }

    fn is_identifier_start(&self, ch: char) -> bool {
        ch.is_alphabetic() || ch == '_'
    }

    fn is_identifier_part(&self, ch: char) -> bool {
        ch.is_alphanumeric() || matches!(ch, '_' | '$')
    }

    /// As in PostgreSQL. Among the operators on bits, which it does not rank, `&` binds tighter than `^` and `|`.
    fn prec_value(&self, precedence: Precedence) -> u8 {
        match precedence {
            // sqlparser reads a subscript with this, and so takes in every operator. A path's `:` is ranked below.
            Precedence::Colon => 1,
            Precedence::Eq => 18,
            Precedence::Between | Precedence::Like => 19,
            Precedence::PgOther => 20,
            other => GenericDialect.prec_value(other),
        }
    }

    fn get_next_precedence(&self, parser: &Parser) -> Option<Result<u8, ParserError>> {
        use Token as T;
        Some(Ok(match parser.peek_token_ref().token {
            T::Arrow | T::LongArrow => self.prec_value(Precedence::PlusMinus) - 1,
            T::StringConcat => self.prec_value(Precedence::PlusMinus) - 2,
            T::ShiftLeft | T::ShiftRight => self.prec_value(Precedence::Ampersand),
            T::Tilde
            | T::TildeAsterisk
            | T::ExclamationMarkTilde
            | T::ExclamationMarkTildeAsterisk
            | T::DoubleTilde
            | T::DoubleTildeAsterisk
            | T::ExclamationMarkDoubleTilde
            | T::ExclamationMarkDoubleTildeAsterisk => self.prec_value(Precedence::PgOther),
            T::Colon if is_path(parser) => self.prec_value(Precedence::DoubleColon),
            T::Colon => self.prec_unknown(),
            _ => return None,
        }))
    }

    fn parse_prefix(&self, parser: &mut Parser) -> Option<Result<Expr, ParserError>> {
        let left = STEPS_LEFT.replace(STEPS_LEFT.get().saturating_sub(1));
        if left == 0 || (left.is_multiple_of(STEPS_PER_CHECKPOINT) && checkpoint().is_err()) {
            STEPS_LEFT.set(0);
            return Some(Err(ParserError::RecursionLimitExceeded));
        }
        if parser.consume_token(&lambdas::MARK) {
            return Some(lambdas::parse_lambda(parser));
        }
        // sqlparser knows these only without their parentheses.
        if let [Token::Word(word), Token::LParen, Token::RParen] = parser.peek_tokens()
            && matches!(
                word.keyword,
                Keyword::CURRENT_CATALOG | Keyword::CURRENT_USER | Keyword::SESSION_USER | Keyword::USER
            )
        {
            (0..3).for_each(|_| parser.advance_token());
            return Some(Ok(crate::synthesize::call(&word.value, Vec::new())));
        }
        // sqlparser takes no type of ours before a string.
        let is_zoned_literal = matches!(parser.peek_nth_token_ref(1).token, Token::SingleQuotedString(_))
            && matches!(&parser.peek_token_ref().token, Token::Word(word) if word.value.eq_ignore_ascii_case("timestamp_ltz"));
        is_zoned_literal.then(|| {
            let data_type = parser.parse_data_type()?;
            Ok(Expr::TypedString(TypedString { data_type, value: parser.parse_value()?, uses_odbc_syntax: false }))
        })
    }

    fn parse_infix(&self, parser: &mut Parser, left: &Expr, precedence: u8) -> Option<Result<Expr, ParserError>> {
        if parser.parse_keyword(Keyword::DIV) {
            let op = BinaryOperator::MyIntegerDivide;
            let divided = |right: Expr| Expr::BinaryOp { left: left.clone().into(), op, right: right.into() };
            return Some(parser.parse_subexpr(precedence).map(divided));
        }
        // sqlparser reads all that follows as the right side, also an AND or an OR.
        let test = if parser.parse_keywords(&[Keyword::IS, Keyword::DISTINCT, Keyword::FROM]) {
            Expr::IsDistinctFrom
        } else if parser.parse_keywords(&[Keyword::IS, Keyword::NOT, Keyword::DISTINCT, Keyword::FROM]) {
            Expr::IsNotDistinctFrom
        } else {
            return None;
        };
        Some(parser.parse_subexpr(precedence).map(|right| test(left.clone().into(), right.into())))
    }

    enable! {
        allow_extract_custom,
        allow_extract_single_quotes,
        support_map_literal_syntax,
        supports_array_typedef_with_brackets,
        supports_bitwise_shift_operators,
        supports_comma_separated_trim,
        supports_extract_comma_syntax,
        supports_filter_during_aggregation,
        supports_group_by_expr,
        supports_group_by_with_modifier,
        supports_left_associative_joins_without_parens,
        supports_limit_comma,
        supports_map_literal_with_angle_brackets,
        supports_named_fn_args_with_assignment_operator,
        supports_nested_comments,
        supports_numeric_literal_underscores,
        supports_parens_around_table_factor,
        supports_select_item_multi_column_alias,
        supports_select_wildcard_except,
        supports_select_wildcard_exclude,
        supports_select_wildcard_replace,
        supports_string_escape_constant,
        supports_struct_literal,
        supports_table_versioning,
        supports_unicode_string_literal,
        supports_values_as_table_factor,
        supports_window_clause_named_window_reference,
        supports_window_function_null_treatment_arg,
    }
}
