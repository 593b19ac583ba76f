//! Calls of the functions on VARIANT.

use arrow::array::{ArrayRef, AsArray, StringArray};
use boathouse_base::error::{Error, Result};
use boathouse_variant::{self as variant, CastMode, is_variant};

use crate::binder::call::Call;
use crate::binder::context::{Binder, Typed};
use crate::binder::routines::Routine;
use crate::binder::types::type_name;

pub fn bind(binder: &Binder<'_>, name: &str, mut args: Vec<Typed>) -> Result<Typed> {
    let wanted = if args.len() == 3 { args.pop() } else { None };
    if let Some(first) = args.first_mut().filter(|first| !name.ends_with("parse_json") && !is_variant(&first.data_type))
    {
        if !(first.data_type.is_null() || (name == "to_json" && first.data_type.is_nested())) {
            return Err(Error::invalid(format!(
                "{name} needs a VARIANT, not {}. Use parse_json on JSON text, or CAST a value to VARIANT.",
                type_name(&first.data_type)
            )));
        }
        *first = binder.cast(first.clone(), &variant::data_type(), CastMode::Strict)?;
    }
    let result = match args.get(1).and_then(Typed::as_text).and_then(|path| variant::parse_wildcard_path(path).ok()) {
        // The part before the first wildcard is a plain path, which a scan can read alone.
        Some(runs) if runs.len() > 1 => {
            let array = binder.native(name, vec![args[0].clone(), Typed::literal(variant::format_path(&runs[0]))])?;
            binder.kernel(Routine::EACH_ELEMENT, variant::data_type()).call([array, args[1].clone()])
        }
        _ => binder.native(name, args)?,
    };
    let Some(wanted) = wanted else { return Ok(result) };
    let wanted =
        wanted.as_text().ok_or_else(|| Error::invalid(format!("{name} needs its type as a constant, as in 'int'")))?;
    let mode = if name == "variant_get" { CastMode::Strict } else { CastMode::Try };
    binder.cast(result, &boathouse_sql::parse_type(wanted)?.to_arrow(), mode)
}

/// Takes what a path finds before its first `[*]`, and the whole path.
pub fn each_element(call: &Call<'_>) -> Result<ArrayRef> {
    variant::get_matches(&call.array(0)?, &variant::parse_wildcard_path(&call.constant_text(1)?)?[1..])
}

/// One schema for each list of those that `schema_of_variant` gives.
pub fn merge_schemas(call: &Call<'_>) -> Result<ArrayRef> {
    let lists = call.array(0)?;
    call.map_rows::<_, _, StringArray>(
        |row| lists.is_valid(row).then(|| lists.as_list::<i32>().value(row)),
        |schemas| variant::merge_schemas(schemas.as_string::<i32>().iter().flatten()).map(Some),
    )
}
