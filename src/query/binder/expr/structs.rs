//! Struct literals, and their fields.

use arrow::array::{ArrayRef, AsArray};
use arrow::compute::{is_null, nullif};
use arrow::datatypes::{DataType, FieldRef};
use boathouse_base::error::{Error, Result};
use boathouse_base::schema::position_of;
use boathouse_variant::is_variant;
use datafusion::logical_expr::Expr;
use sqlparser::ast;

use crate::binder::call::Call;
use crate::binder::context::{Binder, Typed};
use crate::binder::scope::Scope;
use crate::binder::types::type_name;

impl Binder<'_> {
    /// `(a, b)` or `struct(a, b AS x)`. A field without a name is called `c0`, `c1` and so on.
    pub fn struct_literal(&mut self, values: Vec<ast::Expr>, scope: &Scope<'_>) -> Result<Typed> {
        let mut fields = Vec::new();
        for (index, value) in values.into_iter().enumerate() {
            let (name, value) = match value {
                ast::Expr::Named { expr, name } => (name.value, *expr),
                unnamed => (format!("c{index}"), unnamed),
            };
            fields.push((name, self.expr(value, scope)?));
        }
        self.struct_of(fields)
    }

    /// A STRUCT with another value for the field at `path`. The other fields of a NULL are NULL.
    pub fn with_field(&self, whole: Typed, path: &[&str], value: Typed) -> Result<Typed> {
        let Some((name, rest)) = path.split_first() else { return Ok(value) };
        let no_field = || Error::invalid(format!("cannot set the field '{name}' of {}", type_name(&whole.data_type)));
        let fields = match &whole.data_type {
            DataType::Struct(fields) if !is_variant(&whole.data_type) => fields,
            _ => return Err(no_field()),
        };
        let changed = position_of(fields.iter().map(|field| field.name().as_str()), name).ok_or_else(no_field)?;
        let field = |(index, field): (usize, &FieldRef)| {
            let old = self.field_of(&whole, index, field.name())?;
            Ok((field.name().clone(), if index == changed { self.with_field(old, rest, value.clone())? } else { old }))
        };
        self.struct_of(fields.iter().enumerate().map(field).collect::<Result<_>>()?)
    }

    /// Looks into a struct that was just made, so that setting many fields does not copy it many times.
    fn field_of(&self, whole: &Typed, index: usize, name: &str) -> Result<Typed> {
        let mut field = self.subscript(whole.clone(), Typed::literal(name))?;
        if let Expr::ScalarFunction(call) = &whole.expr
            && call.name() == "named_struct"
            && let Some(given) = call.args.get(2 * index + 1)
        {
            field.expr = given.clone();
        }
        Ok(field)
    }

    /// A struct whose fields are called `prefix` and a number from 0.
    pub fn numbered_struct(&self, prefix: &str, values: Vec<Typed>) -> Result<Typed> {
        self.struct_of((0..).map(|index| format!("{prefix}{index}")).zip(values).collect())
    }

    fn struct_of(&self, fields: Vec<(String, Typed)>) -> Result<Typed> {
        self.call("named_struct", fields.into_iter().flat_map(|(name, value)| [Typed::literal(name), value]).collect())
    }
}

/// NULL where the struct is. DataFusion's shows whatever lies beneath.
pub fn field(call: &Call<'_>) -> Result<ArrayRef> {
    let (structs, name) = (call.array(0)?, call.constant_text(1)?);
    let field = structs.as_struct().column_by_name(&name).ok_or_else(|| Error::internal(format!("no field {name}")))?;
    let is_masked = structs.null_count() > 0 && !field.data_type().is_null();
    Ok(if is_masked { nullif(field, &is_null(&structs)?)? } else { field.clone() })
}
