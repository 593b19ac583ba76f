//! The functions and operators that have a syntax of their own, such as `EXTRACT(… FROM …)` and `||`.

use arrow::datatypes::DataType;
use boathouse_base::error::{Error, Result};
use boathouse_sql::synthesize;
use datafusion::logical_expr::{Expr, Operator, lit, when};
use sqlparser::ast::{self, BinaryOperator, CeilFloorKind, DateTimeField, TrimWhereField};

use super::comparison::quantified_test;
use super::negated_if;
use crate::binder::context::{Binder, Typed};
use crate::binder::scope::Scope;

impl Binder<'_> {
    pub(super) fn special_form(&mut self, node: ast::Expr, scope: &Scope<'_>) -> Result<Typed> {
        use ast::Expr as E;
        let (name, args): (&str, Vec<Box<E>>) = match node {
            E::Extract { field, expr, .. } => {
                let part = match field {
                    DateTimeField::Custom(name) => name.value,
                    known => known.to_string(),
                };
                ("date_part", vec![synthesize::text(&part).into(), expr])
            }
            E::Ceil { expr, field: CeilFloorKind::DateTimeField(DateTimeField::NoDateTime) } => ("ceil", vec![expr]),
            E::Floor { expr, field: CeilFloorKind::DateTimeField(DateTimeField::NoDateTime) } => ("floor", vec![expr]),
            E::Position { expr, r#in } => ("strpos", vec![r#in, expr]),
            E::Substring { expr, substring_from, substring_for, .. }
                if substring_from.is_some() || substring_for.is_some() =>
            {
                (
                    "substr",
                    [expr, substring_from.unwrap_or_else(|| synthesize::number(1).into())]
                        .into_iter()
                        .chain(substring_for)
                        .collect(),
                )
            }
            E::Trim { expr, trim_where, trim_what, trim_characters } => {
                let name = match trim_where {
                    Some(TrimWhereField::Leading) => "ltrim",
                    Some(TrimWhereField::Trailing) => "rtrim",
                    _ => "btrim",
                };
                let characters = trim_characters.into_iter().flatten().map(Box::new);
                (name, [expr].into_iter().chain(trim_what).chain(characters).collect())
            }
            E::Overlay { expr, overlay_what, overlay_from, overlay_for } => {
                ("overlay", [expr, overlay_what, overlay_from].into_iter().chain(overlay_for).collect())
            }
            other => return Err(Error::unsupported(format!("{other} is not supported"))),
        };
        let args = self.exprs(args.into_iter().map(|arg| *arg), scope)?;
        self.call(name, args)
    }

    pub(super) fn other_operator(&self, left: Typed, op: &BinaryOperator, right: Typed) -> Result<Typed> {
        use BinaryOperator as B;
        let is_negated =
            matches!(op, B::PGRegexNotMatch | B::PGRegexNotIMatch | B::PGNotLikeMatch | B::PGNotILikeMatch);
        let test = match op {
            B::MyIntegerDivide => return self.call("div", vec![left, right]),
            B::Arrow | B::LongArrow => return self.arrow(left, right, *op == B::LongArrow),
            B::StringConcat => return self.concatenate(left, right),
            B::BitwiseAnd | B::BitwiseOr | B::BitwiseXor | B::PGBitwiseShiftLeft | B::PGBitwiseShiftRight => {
                return self.on_bits(left, op, right);
            }
            B::AtArrow => self.call("array_has_all", vec![left, right])?.expr,
            B::ArrowAt => self.call("array_has_all", vec![right, left])?.expr,
            B::PGRegexMatch | B::PGRegexNotMatch => self.call("regexp_like", vec![left, right])?.expr,
            B::PGRegexIMatch | B::PGRegexNotIMatch => {
                self.call("regexp_like", vec![left, right, Typed::literal("i")])?.expr
            }
            B::PGLikeMatch | B::PGNotLikeMatch => self.like([left, right], None, false)?,
            B::PGILikeMatch | B::PGNotILikeMatch => self.like([left, right], None, true)?,
            other => return Err(Error::unsupported(format!("the operator {other} is not supported"))),
        };
        Ok(negated_if(is_negated, test))
    }

    /// `value op ANY (array)`, or ALL.
    pub fn quantified_over_array(
        &self,
        value: Typed,
        op: &BinaryOperator,
        array: Typed,
        is_all: bool,
    ) -> Result<Typed> {
        let test = quantified_test(op, is_all)?;
        let array = match array.data_type {
            DataType::Null => self.coerce(array, &DataType::new_list(value.data_type.clone(), true))?,
            _ => array,
        };
        let (value, array) = (self.copyable(value)?, self.copyable(array)?);
        let of_array = |name: &str| self.call(name, vec![array.clone()]);
        let beside = |name: &str| self.compare(value.clone(), test, of_array(name)?);
        let is_found = match test {
            Operator::Eq => self.call("array_has", vec![array.clone(), value.clone()])?.expr,
            Operator::NotEq => beside("array_min")?.or(beside("array_max")?),
            Operator::Lt | Operator::LtEq => beside("array_max")?,
            _ => beside("array_min")?,
        };
        let count = of_array("cardinality")?.expr;
        let has_no_null = self.call("cardinality", vec![of_array("array_compact")?])?.expr.eq(count.clone());
        let any: Expr = when(count.eq(lit(0_i64)), lit(false))
            .when(is_found, lit(true))
            .when(has_no_null.and(value.expr.is_not_null()), lit(false))
            .end()?;
        Ok(negated_if(is_all, any))
    }
}
