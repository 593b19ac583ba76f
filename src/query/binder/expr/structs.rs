//! Struct literals, and casts between structs whose field names differ.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, make_array};
use arrow::datatypes::{DataType, FieldRef, Fields};
use boathouse_base::error::Result;
use boathouse_base::schema::position_of;
use sqlparser::ast;

use super::Routine;
use crate::binder::context::{Binder, Typed};
use crate::binder::scope::Scope;

impl Binder<'_> {
    /// `(a, b)` or `struct(a, b AS x)`. A field without a name is called `c0`, `c1` and so on.
    pub(super) fn struct_literal(&mut self, values: Vec<ast::Expr>, scope: &Scope<'_>) -> Result<Typed> {
        let mut args = Vec::new();
        for (index, value) in values.into_iter().enumerate() {
            let (name, value) = match value {
                ast::Expr::Named { expr, name } => (name.value, *expr),
                unnamed => (format!("c{index}"), unnamed),
            };
            args.extend([Typed::literal(name), self.expr(value, scope)?]);
        }
        self.call("named_struct", args)
    }

    /// Renames the struct fields in `value` to those of `to` that they stand for, since DataFusion casts structs by
    /// exact name and fills a field that it misses with NULL.
    pub fn align_field_names(&self, value: Typed, to: &DataType) -> Typed {
        let renamed = renamed(&value.data_type, to);
        if renamed == value.data_type {
            return value;
        }
        self.kernel(Routine::RENAME, renamed).named_with_type().call([value])
    }
}

/// `from` with the names of `to`. Fields pair up by name in any case, or else by position.
fn renamed(from: &DataType, to: &DataType) -> DataType {
    let inner = |from: &FieldRef, to: &FieldRef| {
        Arc::new(from.as_ref().clone().with_name(to.name()).with_data_type(renamed(from.data_type(), to.data_type())))
    };
    match (from, to) {
        (DataType::List(from), DataType::List(to)) => DataType::List(inner(from, to)),
        (DataType::Map(from, sorted), DataType::Map(to, _)) => DataType::Map(inner(from, to), *sorted),
        (DataType::Struct(from), DataType::Struct(to)) => {
            let names = to.iter().map(|field| field.name().as_str());
            let places: Vec<_> = from.iter().map(|field| position_of(names.clone(), field.name())).collect();
            let by_position = from.len() == to.len() && places.contains(&None);
            let field = |(index, (field, place)): (usize, (&FieldRef, Option<usize>))| {
                let counterpart = if by_position { Some(index) } else { place };
                counterpart.map_or_else(|| field.clone(), |place| inner(field, &to[place]))
            };
            DataType::Struct(from.iter().zip(places).enumerate().map(field).collect::<Fields>())
        }
        _ => from.clone(),
    }
}

/// The same data under a type that differs only in names.
pub(super) fn with_type(array: &ArrayRef, data_type: &DataType) -> Result<ArrayRef> {
    let fields = match data_type {
        DataType::Struct(fields) => &fields[..],
        DataType::List(field) | DataType::Map(field, _) => std::slice::from_ref(field),
        _ => return Ok(array.clone()),
    };
    let data = array.to_data();
    let children = data.child_data().iter().zip(fields);
    let children =
        children.map(|(child, field)| Ok(with_type(&make_array(child.clone()), field.data_type())?.to_data()));
    let children = children.collect::<Result<_>>()?;
    Ok(make_array(data.into_builder().data_type(data_type.clone()).child_data(children).build()?))
}
