//! DataFusion's scalar functions: finds them by name, and rewords their errors.

use std::collections::HashMap;
use std::sync::{Arc, LazyLock};

use arrow::datatypes::DataType;
use boathouse_base::error::{Error, ErrorKind};
use boathouse_base::schema::type_name;
use datafusion::execution::SessionStateDefaults;
use datafusion::logical_expr::ScalarUDF;

use super::catalog::{Function, Nulls, Planning};

#[derive(Clone, Debug)]
pub struct Builtin {
    pub function: Arc<ScalarUDF>,
    pub nulls: Nulls,
}

impl Builtin {
    pub fn named(name: &str) -> Option<Self> {
        static ALL: LazyLock<HashMap<String, Arc<ScalarUDF>>> = LazyLock::new(|| {
            let named = |function: Arc<ScalarUDF>| (function.name().to_owned(), function);
            // Where both have a name, the later one wins.
            datafusion_spark::all_default_scalar_functions()
                .into_iter()
                .chain(SessionStateDefaults::default_scalar_functions())
                .map(named)
                .collect()
        });
        let nulls = match Function::named(name).map(|listed| listed.planning) {
            Some(Planning::DataFusion(nulls)) => nulls,
            // These pass over NULLs, or hold them.
            _ if ["concat", "concat_ws", "greatest", "least", "make_array"].contains(&name) => Nulls::Own,
            _ => Nulls::FromAny,
        };
        Some(Self { function: ALL.get(name)?.clone(), nulls })
    }

    /// The binder has checked the types, so a failure is about a value, whatever DataFusion calls it.
    pub fn explain(&self, error: Error, types: &[DataType]) -> Error {
        const RUST_NAMES: &[&str] =
            &["Int8", "Int16", "Int32", "Int64", "Float", "Decimal", "Utf8", "Struct(", "Map(", "usize"];
        let (name, text) = (self.function.name(), error.to_string().replace("DecodeError: ", ""));
        let types = types.iter().map(type_name).collect::<Vec<_>>().join(", ");
        match RUST_NAMES.iter().any(|word| text.contains(word)) {
            _ if error.kind() == ErrorKind::Exhausted => error,
            true if text.contains("overflow") => Error::invalid(format!("{name}: {types} overflow")),
            true => Error::invalid(format!("{name}: these values of ({types}) are not supported")),
            false => Error::invalid(format!("{name}: {}", text.trim_start_matches(&format!("{name}: ")))),
        }
    }
}
