//! IN with a list of any length. The constants of a long one go into arrays as they are read, and then into a set.

use std::collections::HashSet;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;

use arrow::array::ArrayRef;
use arrow::datatypes::{DataType, Field, Schema};
use boathouse_base::error::Result;
use boathouse_base::interrupt::checkpoint;
use boathouse_sql::check_token_count;
use boathouse_sql::packed::unpack_item;
use boathouse_variant::is_variant;
use datafusion::common::DFSchema;
use datafusion::logical_expr::{Expr, Operator, col, lit};
use sqlparser::ast;

use super::balanced;
use super::comparison::Operand;
use crate::arrays::{ScalarColumn, batch_of};
use crate::binder::constant_set::ConstantSet;
use crate::binder::constants::compile;
use crate::binder::context::{Binder, Typed};
use crate::binder::scope::Scope;
use crate::binder::types::{as_float_if_exact, implicit_type};

/// Up to here, buckets and bloom filters prune by each item, and workers can run the query.
const MAX_LISTED_ITEMS: usize = 20_000;
/// An item that is compared on its own takes as much of a plan as this many tokens.
const TOKENS_PER_COMPARISON: usize = 4;
/// Stands for a block of constants in the expression that converts them.
const ITEM: &str = "item";

#[derive(Default)]
struct Constants {
    by_type: Vec<(DataType, ScalarColumn)>,
    digest: DefaultHasher,
    /// Of the NULLs that were given back. One of each type stands for all.
    null_types: HashSet<DataType>,
}

impl Constants {
    /// Gives back an item that no set can hold.
    fn take(&mut self, item: Operand, sought: &DataType) -> Result<Option<Operand>> {
        let Operand::Value(item) = item else { return Ok(Some(item)) };
        let item = if *sought == DataType::Float32 { as_float_if_exact(item.folded()) } else { item.folded() };
        let is_scalar =
            !item.data_type.is_nested() && (!is_variant(sought) || implicit_type(&item.data_type).is_some());
        match item.expr {
            Expr::Literal(ref value, _) if value.is_null() => {
                Ok(self.null_types.insert(item.data_type.clone()).then_some(Operand::Value(item)))
            }
            Expr::Literal(value, _) if is_scalar => {
                let known = self.by_type.iter().position(|(known, _)| *known == item.data_type);
                let index = known.unwrap_or_else(|| {
                    self.by_type.push((item.data_type, ScalarColumn::default()));
                    self.by_type.len() - 1
                });
                (index, &value).hash(&mut self.digest);
                self.by_type[index].1.push(value)?;
                Ok(None)
            }
            _ => Ok(Some(Operand::Value(item))),
        }
    }
}

impl Binder<'_> {
    pub(super) fn in_items(&mut self, value: Operand, list: Vec<ast::Expr>, scope: &Scope<'_>) -> Result<Expr> {
        let scalar = match &value {
            Operand::Value(value) if is_variant(&value.data_type) || !value.data_type.is_nested() => {
                Some(value.clone())
            }
            _ => None,
        };
        let (mut items, mut others, mut constants) = (Vec::new(), Vec::new(), None::<Constants>);
        for written in list {
            for item in unpack_item(written)? {
                items.push(self.operand_of(item, scope)?);
            }
            if let Some(scalar) = scalar.as_ref().filter(|_| constants.is_some() || items.len() > MAX_LISTED_ITEMS) {
                for item in items.drain(..) {
                    others.extend(constants.get_or_insert_default().take(item, &scalar.data_type)?);
                }
            }
            if items.len() + others.len() > MAX_LISTED_ITEMS {
                check_token_count((items.len() + others.len()) * TOKENS_PER_COMPARISON)?;
            }
        }
        let (Some(scalar), Some(constants)) = (scalar, constants) else { return self.in_list(value, items) };
        let mut tests = self.in_sets(scalar, constants)?;
        if !others.is_empty() {
            tests.push(self.in_list(value, others)?);
        }
        Ok(balanced(tests, Operator::Or))
    }

    /// A VARIANT is looked up once for each kind of constant.
    fn in_sets(&self, value: Typed, Constants { by_type, digest, .. }: Constants) -> Result<Vec<Expr>> {
        let mut kinds: Vec<(Option<DataType>, Constants)> = Vec::new();
        for (data_type, column) in by_type {
            let kind = implicit_type(&data_type).filter(|_| is_variant(&value.data_type));
            match kinds.iter_mut().find(|(known, _)| *known == kind) {
                Some((_, alike)) => alike.by_type.push((data_type, column)),
                None => {
                    let (by_type, digest) = (vec![(data_type, column)], digest.clone());
                    kinds.push((kind, Constants { by_type, digest, ..Default::default() }));
                }
            }
        }
        let test = |(kind, mut constants): (Option<DataType>, Constants)| {
            constants.by_type.iter().for_each(|(data_type, _)| data_type.hash(&mut constants.digest));
            match kind {
                None => self.in_set(value.clone(), constants),
                Some(kind) if kind.is_numeric() => {
                    let blocks = constants.by_type.into_iter().map(|(_, column)| column.into_blocks());
                    let set = ConstantSet::of_numbers(&blocks.collect::<Result<Vec<_>>>()?.concat())?;
                    Ok(self.set_kernel(set, constants.digest.finish()).marked_implicit(kind).call([value.clone()]).expr)
                }
                Some(kind) => self.look_up_as(value.clone(), kind, |read| self.in_set(read, constants)),
            }
        };
        kinds.into_iter().map(test).collect()
    }

    fn in_set(&self, value: Typed, Constants { by_type, mut digest, .. }: Constants) -> Result<Expr> {
        let stand_ins = by_type.iter().map(|(data_type, _)| Typed::new(col(ITEM), data_type.clone()));
        let mut operands = self.comparable([value].into_iter().chain(stand_ins).collect(), "IN")?;
        let value = operands.remove(0);
        let mut blocks: Vec<ArrayRef> = Vec::new();
        for ((data_type, column), converted) in by_type.into_iter().zip(operands) {
            let schema = Arc::new(Schema::new(vec![Field::new(ITEM, data_type, true)]));
            let convert = compile(&converted.expr, &DFSchema::try_from(schema.clone())?)?;
            for block in column.into_blocks()? {
                checkpoint()?;
                let count = block.len();
                blocks.push(convert.evaluate(&batch_of(&schema, vec![block], count)?)?.into_array(count)?);
            }
        }
        value.data_type.hash(&mut digest);
        let set = ConstantSet::of_values(&blocks)?;
        let is_column = match &value.expr {
            Expr::Cast(cast) => cast.expr.try_as_col().is_some(),
            other => other.try_as_col().is_some(),
        };
        let range = set
            .bounds()?
            .filter(|_| is_column)
            .map(|[least, greatest]| value.expr.clone().gt_eq(lit(least)).and(value.expr.clone().lt_eq(lit(greatest))));
        let is_found = self.set_kernel(set, digest.finish()).call([value]).expr;
        Ok(range.into_iter().fold(is_found, |is_found, range| range.and(is_found)))
    }
}
