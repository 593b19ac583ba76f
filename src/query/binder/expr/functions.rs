//! Calls of scalar functions: ours, Spark's spellings, and DataFusion's.

use arrow::datatypes::{DataType, TimeUnit};
use boathouse_base::error::{Error, Result};
use boathouse_base::memory;
use boathouse_base::schema::fold;
use boathouse_variant::{self as variant, CastMode, is_variant};
use datafusion::common::Column;
use datafusion::common::utils::datafusion_strsim::levenshtein;
use datafusion::logical_expr::expr::Unnest;
use datafusion::logical_expr::{Expr, ExprSchemable, ScalarUDF};
use sqlparser::ast::{self, FunctionArg, FunctionArgExpr, FunctionArguments};

use super::aggregates::from_spark;
use super::delegate::stand_ins;
use crate::binder::context::{Binder, Typed};
use crate::binder::growth::check_value_size;
use crate::binder::scope::Scope;
use crate::binder::types::{CoercionContext, nearest_float, refuse_variant, type_name};

/// The functions that look for elements, and return none.
const FIND_ELEMENTS: &[&str] = &["array_has", "array_has_all", "array_has_any", "array_position", "array_positions"];

/// The functions whose first argument is a VARIANT.
const READ_VARIANTS: &[&str] = &[
    "is_variant_null",
    "schema_of_variant",
    "to_json",
    "try_variant_get",
    "variant_explode",
    "variant_get",
    "variant_typeof",
];

/// The functions that rearrange a container without looking at its elements, which may therefore hold a VARIANT.
const MOVE_ELEMENTS: &[&str] = &[
    "array_element",
    "array_length",
    "array_pop_back",
    "array_pop_front",
    "array_reverse",
    "array_slice",
    "cardinality",
    "empty",
    "flatten",
    "map_entries",
    "map_extract",
    "map_keys",
    "map_values",
];

pub fn function_name(name: &ast::ObjectName) -> String {
    match &name.0[..] {
        [ast::ObjectNamePart::Identifier(only)] => fold(&only.value),
        _ => name.to_string(),
    }
}

/// The arguments of a function that takes nothing but a plain list of them.
pub fn arguments(name: &str, args: Vec<FunctionArg>) -> Result<Vec<ast::Expr>> {
    let plain = |arg| match arg {
        FunctionArg::Unnamed(FunctionArgExpr::Expr(expr)) => Ok(expr),
        other => Err(Error::invalid(format!("{name} cannot take the argument {other}"))),
    };
    args.into_iter().map(plain).collect()
}

pub fn exactly<const N: usize>(name: &str, args: Vec<Typed>) -> Result<[Typed; N]> {
    let plural = if N == 1 { "" } else { "s" };
    args.try_into()
        .map_err(|args: Vec<_>| Error::invalid(format!("{name} takes {N} argument{plural}, not {}", args.len())))
}

impl Binder<'_> {
    pub(super) fn function(&mut self, call: ast::Function, scope: &Scope<'_>) -> Result<Typed> {
        let name = function_name(&call.name);
        let state = self.planner.state;
        if call.over.is_some() || state.aggregate_functions().contains_key(&name) || from_spark(&name).is_some() {
            return self.aggregate_call(&name, call, scope);
        }
        let is_plain = call.filter.is_none() && call.null_treatment.is_none() && call.within_group.is_empty();
        let args = match call.args {
            // The parser takes `user` and the like for functions, but a column of that name comes first.
            FunctionArguments::None => match self.column(&[ast::Ident::new(&name)], scope) {
                Err(_) if name.starts_with("current_") || name.starts_with("local") => Vec::new(),
                column => return column,
            },
            FunctionArguments::List(list)
                if is_plain && list.duplicate_treatment.is_none() && list.clauses.is_empty() =>
            {
                arguments(&name, list.args)?
            }
            _ => {
                return Err(Error::invalid(format!("{name} is no aggregate function, and takes only plain arguments")));
            }
        };
        if name == "struct" || name == "row" {
            return self.struct_literal(args, scope);
        }
        let args = self.exprs(args, scope)?;
        self.call(&name, args)
    }

    /// Calls a function as SQL knows it.
    pub fn call(&self, name: &str, args: Vec<Typed>) -> Result<Typed> {
        if let Some(function) = self.planner.functions.get(name) {
            let data_type = function.return_type(&args.iter().map(|arg| arg.data_type.clone()).collect::<Vec<_>>())?;
            let args = args.into_iter().map(|arg| nearest_float(&arg, &data_type).unwrap_or(arg).expr).collect();
            return Ok(Typed::new(function.call(args), data_type));
        }
        match name {
            "if" | "iff" => self.if_else(exactly(name, args)?),
            "coalesce" | "nvl" | "ifnull" => self.coalesce(args),
            "nullif" => self.null_if(exactly(name, args)?),
            "nvl2" => {
                let [tested, then, otherwise] = exactly(name, args)?;
                self.if_else([Typed::boolean(tested.expr.is_not_null()), then, otherwise])
            }
            "array" | "make_array" | "make_list" => self.array(args),
            "map" if args.len() == 2 && args.iter().all(|arg| arg.data_type.is_list()) => self.map_of_arrays(args),
            "map_from_arrays" => self.map_of_arrays(args),
            "map" | "make_map" => self.map(args),
            "named_struct" | "arrow_typeof" => self.builtin(name, args),
            "element_at" | "get_field" => {
                let [container, key] = exactly(name, args)?;
                self.subscript(container, key)
            }
            "size" => match exactly(name, args)? {
                [array] if array.data_type.is_list() => self.call("array_length", vec![array]),
                other => self.call("cardinality", other.into()),
            },
            "typeof" => Ok(Typed::literal(exactly(name, args).map(|[value]| type_name(&value.data_type))?)),
            "explode" | "unnest" => {
                let [array] = exactly(name, args)?;
                let element = self.explodable(name, &array)?;
                Ok(Typed::new(Expr::Unnest(Unnest::new(array.expr)), element))
            }
            "round" => self.round(args),
            "sqrt" => exactly(name, args).and_then(|[value]| self.square_root(value)),
            "greatest" | "least" => self.other_function(name, self.unify_scalars(name, args)?),
            "variant_get" | "try_variant_get" if args.len() == 3 => self.typed_variant_get(name, exactly(name, args)?),
            _ if READ_VARIANTS.contains(&name) => self.variant_function(name, args),
            _ => match self.time_function(name, &args)? {
                Some(result) => Ok(result),
                None => self.other_function(name, args),
            },
        }
    }

    fn unify_scalars(&self, name: &str, args: Vec<Typed>) -> Result<Vec<Typed>> {
        args.iter().try_for_each(|arg| refuse_variant(arg, &format!("passed to {name}")))?;
        Ok(self.unify(args, CoercionContext::Comparison, name)?.0)
    }

    pub(super) fn array(&self, elements: Vec<Typed>) -> Result<Typed> {
        self.builtin("make_array", self.unify(elements, CoercionContext::Column, "an array")?.0)
    }

    fn typed_variant_get(&self, name: &str, [value, path, wanted]: [Typed; 3]) -> Result<Typed> {
        let wanted = wanted
            .as_text()
            .ok_or_else(|| Error::invalid(format!("{name} needs its type as a constant, as in 'int'")))?;
        let mode = if name == "variant_get" { CastMode::Strict } else { CastMode::Try };
        self.cast(self.variant_function(name, vec![value, path])?, &boathouse_sql::parse_type(wanted)?.to_arrow(), mode)
    }

    fn variant_function(&self, name: &str, args: Vec<Typed>) -> Result<Typed> {
        let mut args = args.into_iter();
        let first = args.next().map(|first| match &first.data_type {
            data_type if is_variant(data_type) => Ok(first),
            data_type if data_type.is_null() || (name == "to_json" && data_type.is_nested()) => {
                self.cast(first, &variant::data_type(), CastMode::Strict)
            }
            other => Err(Error::invalid(format!(
                "{name} needs a VARIANT, not {}. Use parse_json on JSON text, or CAST a value to VARIANT.",
                type_name(other)
            ))),
        });
        let rest = args.map(|arg| refuse_variant(&arg, "a path").map(|()| arg));
        self.builtin(name, first.into_iter().chain(rest).collect::<Result<_>>()?)
    }

    pub(super) fn other_function(&self, name: &str, args: Vec<Typed>) -> Result<Typed> {
        let own_name = self.find_function(name)?.name();
        check_value_size(own_name, &args, memory::limit_bytes(self.planner.state.runtime_env().memory_pool.as_ref()))?;
        for (index, arg) in args.iter().enumerate() {
            if index > 0 || is_variant(&arg.data_type) || !MOVE_ELEMENTS.contains(&own_name) {
                refuse_variant(arg, &format!("passed to {name}"))?;
            }
        }
        let had_nanoseconds =
            args.iter().any(|arg| matches!(arg.data_type, DataType::Timestamp(TimeUnit::Nanosecond, _)));
        let args = args.into_iter().map(|arg| self.in_session_zone(arg));
        let args = args.map(|arg| if FIND_ELEMENTS.contains(&own_name) { self.positive_zeros(arg) } else { arg });
        let result = self.builtin(name, args.collect())?;
        self.plain_result(result, had_nanoseconds || name.starts_with("arrow_"))
    }

    /// Calls one of the session's functions with the arguments as they are.
    pub fn builtin(&self, name: &str, args: Vec<Typed>) -> Result<Typed> {
        let function = self.find_function(name)?;
        let stand_in = |(index, arg): (usize, &Typed)| match &arg.expr {
            constant @ Expr::Literal(..) => constant.clone(),
            _ => Expr::Column(Column::new_unqualified(index.to_string())),
        };
        let call = function.call(args.iter().enumerate().map(stand_in).collect());
        let data_type = call.get_type(&stand_ins(&args)?).map_err(|error| {
            let types: Vec<_> = args.iter().map(|arg| type_name(&arg.data_type)).collect();
            let syntax =
                function.documentation().map(|docs| format!(" It is called as {}.", docs.syntax_example.trim()));
            let detail = syntax.unwrap_or_else(|| format!(" {}", Error::from(error)));
            Error::invalid(format!("{name} cannot be called with ({}).{detail}", types.join(", ")))
        })?;
        Ok(Typed::new(function.call(args.into_iter().map(|arg| arg.expr).collect()), data_type))
    }

    fn find_function(&self, name: &str) -> Result<&ScalarUDF> {
        let state = self.planner.state;
        if let Some(function) = state.scalar_functions().get(name) {
            return Ok(function);
        }
        if state.window_functions().contains_key(name) {
            return Err(Error::invalid(format!("{name} is a window function, and needs an OVER clause")));
        }
        let known = state.scalar_functions().keys().chain(state.aggregate_functions().keys());
        let nearest = known.map(|known| (levenshtein(known, name), known)).min().filter(|(distance, _)| *distance <= 2);
        let hint = nearest.map(|(_, known)| format!(" Did you mean {known}?")).unwrap_or_default();
        Err(Error::invalid(format!("function {name} does not exist.{hint}")))
    }

    /// A function's result in a type that our SQL has: signed, and in microseconds unless nanoseconds went in.
    pub(super) fn plain_result(&self, result: Typed, keeps_unit: bool) -> Result<Typed> {
        let plain = match &result.data_type {
            unsigned if unsigned.is_unsigned_integer() => DataType::Int64,
            DataType::Timestamp(_, zone) if !keeps_unit => DataType::Timestamp(TimeUnit::Microsecond, zone.clone()),
            DataType::Time64(_) if !keeps_unit => DataType::Time64(TimeUnit::Microsecond),
            _ => return Ok(result),
        };
        self.coerce(result, &plain)
    }
}
