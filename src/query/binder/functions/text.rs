//! The functions on text whose results differ from DataFusion's.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BinaryBuilder, Int32Array, StringViewArray};
use arrow::compute::cast;
use arrow::datatypes::DataType;
use boathouse_base::error::{Error, Result};
use boathouse_base::interrupt::checkpoint;
use boathouse_scalar::arithmetic::Operator;
use datafusion::logical_expr::Expr;

use super::{cannot_call, exactly};
use crate::binder::call::Call;
use crate::binder::context::{Binder, Typed};
use crate::binder::growth::check_size;
use crate::binder::kernel::Kernel;
use crate::binder::routines::Routine;
use crate::binder::types::{refuse_variant, type_name};

pub fn bind(binder: &Binder<'_>, name: &str, mut args: Vec<Typed>) -> Result<Typed> {
    match name {
        "replace" => Ok(binder.kernel(Routine::REPLACE_TEXT, DataType::Utf8View).call(args)),
        "levenshtein" => Ok(binder.kernel(Routine::EDIT_DISTANCE, DataType::Int32).call(args)),
        "strpos" => Ok(binder.kernel(Routine::FIND_TEXT, DataType::Int32).call(args)),
        "ltrim" if args.len() == 2 => Ok(binder.kernel(Routine::TRIM_START, DataType::Utf8View).call(args)),
        "rtrim" if args.len() == 2 => Ok(binder.kernel(Routine::TRIM_END, DataType::Utf8View).call(args)),
        "btrim" if args.len() == 2 => Ok(binder.kernel(Routine::TRIM_BOTH, DataType::Utf8View).call(args)),
        "reverse" if args.iter().any(|arg| arg.data_type.is_list()) => binder.call("array_reverse", args),
        // What is looked for comes first, as in `position(a IN b)`.
        "position" => {
            args.reverse();
            binder.call("strpos", args)
        }
        "lpad" | "rpad" => {
            // DataFusion would try to make room for a negative length.
            let (length, zero) = (binder.copyable(args[1].clone())?, Typed::literal(0_i64));
            let is_negative = Typed::boolean(length.expr.clone().lt(zero.expr.clone()));
            args[1] = binder.if_else([is_negative, zero, length])?.folded();
            binder.builtin(name, args)
        }
        "encode" | "decode" if args[1].as_text().is_some_and(|name| name.eq_ignore_ascii_case("utf-8")) => {
            binder.call(if name == "encode" { "binary" } else { "string" }, vec![args.swap_remove(0)])
        }
        // DataFusion's `base64` lacks the padding that every other has.
        "encode" if args[1].as_text() == Some("base64") => {
            binder.builtin(name, vec![args.swap_remove(0), Typed::literal("base64pad")])
        }
        // LIKE can prune.
        "starts_with" if let Some(prefix) = args.last().and_then(Typed::as_text) => {
            let pattern = prefix.replace('\\', "\\\\").replace('%', "\\%").replace('_', "\\_") + "%";
            Ok(Typed::boolean(binder.like([args.swap_remove(0), Typed::literal(pattern)], None, false)?))
        }
        _ => binder.builtin(name, args),
    }
}

pub fn length(binder: &Binder<'_>, name: &str, args: Vec<Typed>) -> Result<Typed> {
    let [value] = exactly(name, args)?;
    if value.data_type.is_string() {
        return binder.builtin(name, vec![value]);
    }
    let bytes = binder.kernel(Routine::BYTE_LENGTH, DataType::Int32).call([value]);
    if name == "bit_length" { binder.arithmetic(bytes, Operator::Multiply, Typed::literal(8_i32)) } else { Ok(bytes) }
}

/// `concat` and `concat_ws`. Unlike other functions they turn scalars into text, and skip NULLs.
pub fn concat(binder: &Binder<'_>, name: &str, args: Vec<Typed>) -> Result<Typed> {
    let are_all = |test: fn(&DataType) -> bool| {
        args.iter().any(|arg| test(&arg.data_type))
            && args.iter().all(|arg| test(&arg.data_type) || arg.data_type.is_null())
    };
    if name == "concat_ws" && args.iter().any(|arg| arg.data_type.is_list()) {
        return concat_elements(binder, name, args);
    }
    if are_all(DataType::is_list) {
        return binder.call("array_concat", args);
    }
    if are_all(DataType::is_binary) {
        let or_empty =
            |arg| binder.coalesce(vec![arg, Typed::literal(datafusion::common::ScalarValue::Binary(Some(Vec::new())))]);
        return binder.joined(args.into_iter().map(or_empty).collect::<Result<_>>()?, DataType::Binary);
    }
    if args.iter().any(|arg| arg.data_type.is_nested()) {
        return Err(cannot_call(name, &args));
    }
    let texts = args.into_iter().map(|arg| binder.coerce(arg, &DataType::Utf8View));
    binder.builtin(name, texts.collect::<Result<_>>()?)
}

/// As in Spark, each element of an array counts as an argument.
fn concat_elements(binder: &Binder<'_>, name: &str, args: Vec<Typed>) -> Result<Typed> {
    let mut args = args.into_iter();
    let separator = binder.copyable(args.next().ok_or_else(|| cannot_call(name, &[]))?)?;
    let mut parts = vec![separator.clone()];
    for arg in args {
        parts.push(match &arg.data_type {
            DataType::List(element) if !element.data_type().is_nested() => binder.expand(
                "IF(cardinality(array_compact(a)) > 0, array_to_string(CAST(a AS ARRAY<STRING>), b), NULL)",
                vec![arg, separator.clone()],
            )?,
            nested if nested.is_nested() => return Err(cannot_call(name, &[separator, arg])),
            _ => arg,
        });
    }
    concat(binder, name, parts)
}

impl Binder<'_> {
    /// `left || right`
    pub fn concatenate(&self, left: Typed, right: Typed) -> Result<Typed> {
        [&left, &right].into_iter().try_for_each(|side| refuse_variant(side, "used in ||"))?;
        let depth = |value: &Typed| datafusion::common::utils::list_ndims(&value.data_type);
        let has_null = left.data_type.is_null() || right.data_type.is_null();
        let is_bytes = |value: &Typed| value.data_type.is_binary() || value.data_type.is_null();
        match (depth(&left), depth(&right)) {
            (0, 0) if left.data_type.is_nested() || right.data_type.is_nested() => Err(Error::invalid(format!(
                "cannot compute {} || {}. CAST the operands to STRING.",
                type_name(&left.data_type),
                type_name(&right.data_type)
            ))),
            (0, 0)
                if is_bytes(&left) && is_bytes(&right) && left.data_type.is_binary() | right.data_type.is_binary() =>
            {
                self.joined(vec![left, right], DataType::Binary)
            }
            (0, 0) => self.joined(vec![left, right], DataType::Utf8View),
            (left_depth, right_depth) if left_depth == right_depth || has_null => {
                self.call("array_concat", vec![left, right])
            }
            (left_depth, right_depth) if left_depth > right_depth => self.call("array_append", vec![left, right]),
            _ => self.call("array_prepend", vec![left, right]),
        }
    }

    /// One flat call, however long the chain.
    fn joined(&self, values: Vec<Typed>, data_type: DataType) -> Result<Typed> {
        let mut parts = Vec::new();
        for value in values {
            let value = self.coerce(value, &data_type)?;
            let is_joined = Kernel::calls(&value.expr, &[Routine::JOIN_TEXT]);
            match value.expr {
                Expr::ScalarFunction(call) if is_joined && parts.is_empty() => parts = call.args,
                part => parts.push(part),
            }
        }
        Ok(self
            .kernel(Routine::JOIN_TEXT, data_type)
            .call(parts.into_iter().map(|part| Typed::new(part, DataType::Null))))
    }
}

/// NULL where any part is.
pub fn join(call: &Call<'_>) -> Result<ArrayRef> {
    let mut parts = Vec::new();
    for index in 0..call.argument_count() {
        let datum = call.datum(index)?;
        parts.push((cast(datum.get().0, &DataType::BinaryView)?.as_binary_view().clone(), datum.get().1));
    }
    let (mut joined, mut bytes) = (BinaryBuilder::with_capacity(call.row_count, 0), Vec::new());
    for row in 0..call.row_count {
        bytes.clear();
        let is_whole = parts.iter().all(|(part, is_constant)| {
            let row = if *is_constant { 0 } else { row };
            bytes.extend_from_slice(part.value(row));
            part.is_valid(row)
        });
        if joined.values_slice().len() + bytes.len() > i32::MAX as usize {
            return Err(Error::exhausted("|| would make more than 2 GiB of one batch of rows"));
        }
        joined.append_option(is_whole.then_some(&bytes));
    }
    Ok(cast(&joined.finish(), call.returns)?)
}

pub fn byte_lengths(call: &Call<'_>) -> Result<ArrayRef> {
    Ok(cast(&arrow::compute::kernels::length::length(&call.array(0)?)?, call.returns)?)
}

/// An empty search string leaves the text as it is.
pub fn replace(call: &Call<'_>) -> Result<ArrayRef> {
    const MAX_UNCHECKED_GROWTH: usize = 8;
    let (texts, olds, news) = (call.texts(0)?, call.texts(1)?, call.texts(2)?);
    let mut size_bytes = 0;
    let replaced = |row| {
        let (Some(text), Some(old), Some(new)) = (texts.get(row), olds.get(row), news.get(row)) else {
            return Ok(None);
        };
        if old.is_empty() {
            return Ok(Some(text.to_owned()));
        }
        if new.len() > MAX_UNCHECKED_GROWTH * old.len() {
            size_bytes += text.matches(old).count() as i128 * new.len() as i128;
            check_size("replace", size_bytes)?;
        }
        Ok(Some(text.replace(old, new)))
    };
    Ok(Arc::new((0..call.row_count).map(replaced).collect::<Result<StringViewArray>>()?))
}

/// DataFusion's own cannot be stopped, and takes hours on two long texts.
pub fn edit_distances(call: &Call<'_>) -> Result<ArrayRef> {
    const COLUMNS_PER_CHECKPOINT: usize = 256;
    let (sources, targets) = (call.texts(0)?, call.texts(1)?);
    let mut costs: Vec<i32> = Vec::new();
    let distance = |row| {
        let Some((source, target)) = sources.get(row).zip(targets.get(row)) else { return Ok(None) };
        costs.clear();
        costs.extend((0..).take(target.chars().count() + 1));
        for (column, letter) in source.chars().enumerate() {
            if column % COLUMNS_PER_CHECKPOINT == 0 {
                checkpoint()?;
            }
            let mut diagonal = costs[0];
            costs[0] += 1;
            for (at, wanted) in target.chars().enumerate() {
                let replaced = diagonal + i32::from(letter != wanted);
                diagonal = costs[at + 1];
                costs[at + 1] = replaced.min(diagonal + 1).min(costs[at] + 1);
            }
        }
        Ok(costs.last().copied())
    };
    Ok(Arc::new((0..call.row_count).map(distance).collect::<Result<Int32Array>>()?))
}
