//! Plans calls of functions.

mod aggregates;
mod builtin;
pub mod calendar;
mod catalog;
pub mod date_patterns;
mod derived_aggregates;
pub mod extract;
mod general;
pub mod json;
pub mod lambdas;
pub mod lists;
pub mod maps;
pub mod matcher;
pub mod math;
pub mod numerals;
mod parameters;
pub mod regexes;
pub mod reshaping;
pub mod rounding;
pub mod searches;
pub mod series;
mod spark;
pub mod spark_text;
mod stepwise;
pub mod sums;
pub mod text;
pub mod time;
pub mod time_bins;
pub mod variants;
mod windows;

use std::sync::Arc;

use arrow::datatypes::{DataType, Field, FieldRef, TimeUnit};
use boathouse_base::error::{Error, Result};
use boathouse_base::schema::fold;
use boathouse_sql::synthesize;
use datafusion::common::utils::datafusion_strsim::levenshtein;
use datafusion::logical_expr::type_coercion::functions::{UDFCoercionExt, fields_with_udf};
use datafusion::logical_expr::{Expr, ReturnFieldArgs, ScalarUDF};
use sqlparser::ast::{self, FunctionArg, FunctionArgExpr, FunctionArguments};

pub use self::builtin::Builtin;
use self::catalog::{Function, Planning};
pub use self::catalog::{FunctionInfo, Nulls, list_functions};
pub use self::windows::window_spec;
use super::context::{Binder, Typed};
use super::kernel::Kernel;
use super::scope::Scope;
use super::types::type_name;

pub fn function_name(name: &ast::ObjectName) -> String {
    match &name.0[..] {
        [ast::ObjectNamePart::Identifier(only)] => fold(&only.value),
        _ => name.to_string(),
    }
}

pub fn is_aggregate(name: &str) -> bool {
    matches!(Function::named(name), Some(Function { planning: Planning::Aggregate, .. }))
}

/// The unit of a call such as `dateadd(HOUR, 1, t)`, which may be a bare word.
pub fn unit_argument(call: &ast::Function) -> Option<&ast::Expr> {
    let FunctionArguments::List(list) = &call.args else { return None };
    let [FunctionArg::Unnamed(FunctionArgExpr::Expr(unit)), _, _] = &list.args[..] else { return None };
    calendar::takes_unit(&function_name(&call.name)).then_some(unit)
}

/// The arguments of a function that takes nothing but a plain list of them.
pub fn arguments(name: &str, args: Vec<FunctionArg>) -> Result<Vec<ast::Expr>> {
    let plain = |arg| match arg {
        FunctionArg::Unnamed(FunctionArgExpr::Expr(expr)) => Ok(expr),
        other => Err(Error::invalid(format!("{name} cannot take the argument {other}"))),
    };
    args.into_iter().map(plain).collect()
}

/// For arguments that have been fitted to a form of that length.
fn exactly<const N: usize>(name: &str, args: Vec<Typed>) -> Result<[Typed; N]> {
    args.try_into().map_err(|args: Vec<_>| Error::invalid(format!("{name} takes {N} arguments, not {}", args.len())))
}

fn find_function(name: &str) -> Result<&'static Function> {
    Function::named(name).ok_or_else(|| {
        let nearest = Function::all_names().map(|known| (levenshtein(known, name), known)).min();
        let hint = nearest.filter(|(distance, _)| *distance <= 2).map(|(_, known)| format!(" Did you mean {known}?"));
        Error::invalid(format!("function {name} does not exist.{}", hint.unwrap_or_default()))
    })
}

fn fields_of(args: &[Typed]) -> Vec<FieldRef> {
    args.iter().map(|arg| Arc::new(Field::new("", arg.data_type.clone(), true))).collect()
}

fn cannot_call(name: &str, args: &[Typed]) -> Error {
    let types: Vec<_> = args.iter().map(|arg| type_name(&arg.data_type)).collect();
    Error::invalid(format!("{name} cannot be called with ({})", types.join(", ")))
}

impl Binder<'_> {
    pub(super) fn function(&mut self, call: ast::Function, scope: &Scope<'_>) -> Result<Typed> {
        let name = function_name(&call.name);
        if call.parameters != FunctionArguments::None {
            return Err(Error::unsupported(format!("{name} cannot take a second list of arguments")));
        }
        if let Some(function @ Function { planning: Planning::Aggregate | Planning::Window, .. }) =
            Function::named(&name)
        {
            return self.aggregate_call(&name, function, call, scope);
        }
        let is_plain = call.filter.is_none()
            && call.null_treatment.is_none()
            && call.within_group.is_empty()
            && call.over.is_none();
        let mut args = match call.args {
            // The parser takes `user` and the like for functions, but a column of that name comes first.
            FunctionArguments::None => match self.column(&[ast::Ident::new(&name)], scope) {
                Err(_) if name.starts_with("current_") || name.starts_with("local") || name == "session_user" => {
                    Vec::new()
                }
                column => return column,
            },
            FunctionArguments::List(list)
                if is_plain && list.duplicate_treatment.is_none() && list.clauses.is_empty() =>
            {
                arguments(&name, list.args)?
            }
            _ => {
                find_function(&name)?;
                return Err(Error::invalid(format!("{name} is no aggregate function, and takes only plain arguments")));
            }
        };
        if name == "struct" || name == "row" {
            return self.struct_literal(args, scope);
        }
        if args.iter().any(|arg| matches!(arg, ast::Expr::Lambda(_))) {
            return self.call_with_lambdas(&name, args, scope);
        }
        // The unit in `dateadd(HOUR, 1, t)` is a bare word.
        if let [unit, _, _] = &mut args[..]
            && calendar::takes_unit(&name)
            && let ast::Expr::Identifier(word) = unit
        {
            *unit = synthesize::text(&word.value);
        }
        let args = self.exprs(args, scope)?;
        self.call(&name, args)
    }

    /// Calls a scalar function as SQL knows it.
    pub fn call(&self, name: &str, args: Vec<Typed>) -> Result<Typed> {
        if let Some(function) = self.planner.functions.get(name) {
            let data_type = function.return_type(&args.iter().map(|arg| arg.data_type.clone()).collect::<Vec<_>>())?;
            return Ok(Typed::new(function.call(args.into_iter().map(|arg| arg.expr).collect()), data_type));
        }
        if let (super::WITH_FIELD, [whole, value, path @ ..]) = (name, &args[..]) {
            return self.with_field(
                whole.clone(),
                &path.iter().filter_map(Typed::as_text).collect::<Vec<_>>(),
                value.clone(),
            );
        }
        let function = find_function(name)?;
        let args = self.fit_arguments(name, function, args)?;
        match function.planning {
            Planning::Ours(plan) => plan(self, function.name(), args),
            Planning::Sql(templates) => self.expand(function.template(templates, args.len()), args),
            Planning::Try(templates) => self.attempt(function.template(templates, args.len()), args),
            Planning::Routine(routine, returns) => Ok(self.kernel(routine, returns()).call(args)),
            _ => self.plain_result(self.builtin(function.name(), args)?),
        }
    }

    /// Like [`Self::expand`], with NULL where the last step fails. An error in an argument stays one.
    fn attempt(&self, template: &str, args: Vec<Typed>) -> Result<Typed> {
        let args = args.into_iter().map(|arg| self.copyable(arg)).collect::<Result<Vec<_>>>()?;
        let result = self.expand(template, args.clone())?;
        Ok(if args.iter().any(|arg| arg.expr == result.expr) { result } else { or_null(result) })
    }

    /// Calls one of DataFusion's functions, inside a kernel.
    pub fn builtin(&self, name: &str, args: Vec<Typed>) -> Result<Typed> {
        let builtin = Builtin::named(name).ok_or_else(|| Error::internal(format!("DataFusion has no {name}")))?;
        let args = self.as_datafusion_takes(builtin.function.as_ref(), args)?;
        let returns = return_type(&builtin.function, &args)?;
        Ok(self.builtin_kernel(builtin, returns).call(args))
    }

    /// Calls one of the session's functions, which the optimizer gets to see.
    pub fn native(&self, name: &str, args: Vec<Typed>) -> Result<Typed> {
        let function = self.planner.state.scalar_functions().get(name);
        let function = function.ok_or_else(|| Error::internal(format!("the session has no {name}")))?;
        let returns = return_type(function, &args)?;
        Ok(Typed::new(function.call(args.into_iter().map(|arg| arg.expr).collect()), returns))
    }

    /// Casts `args` with our casts to the types that `function` wants, so that DataFusion adds none of its own.
    fn as_datafusion_takes(&self, function: &impl UDFCoercionExt, args: Vec<Typed>) -> Result<Vec<Typed>> {
        let wanted = fields_with_udf(&fields_of(&args), function).map_err(|_| cannot_call(function.name(), &args))?;
        let becomes_text = |(arg, field): (&Typed, &FieldRef)| {
            field.data_type().is_string() && !(arg.data_type.is_string() || arg.data_type.is_null())
        };
        if args.iter().zip(&wanted).any(becomes_text) {
            return Err(cannot_call(function.name(), &args));
        }
        let cast = |(arg, field): (Typed, FieldRef)| {
            let is_literal = arg.expr.as_literal().is_some();
            self.coerce(arg, field.data_type()).map(|cast| if is_literal { cast.folded() } else { cast })
        };
        args.into_iter().zip(wanted).map(cast).collect()
    }

    /// A function's result in a type that our SQL has.
    fn plain_result(&self, result: Typed) -> Result<Typed> {
        let plain = match &result.data_type {
            unsigned if unsigned.is_unsigned_integer() => DataType::Int64,
            DataType::List(element) if element.data_type().is_unsigned_integer() => {
                DataType::new_list(DataType::Int64, true)
            }
            DataType::Time32(_) | DataType::Time64(_) => DataType::Time64(TimeUnit::Microsecond),
            DataType::LargeUtf8 => DataType::Utf8View,
            _ => return Ok(result),
        };
        self.coerce(result, &plain)
    }
}

fn return_type(function: &ScalarUDF, args: &[Typed]) -> Result<DataType> {
    let constants: Vec<_> = args.iter().map(|arg| arg.expr.as_literal()).collect();
    let field =
        function.return_field_from_args(ReturnFieldArgs { arg_fields: &fields_of(args), scalar_arguments: &constants });
    let is_ours =
        |error: &datafusion::error::DataFusionError| matches!(error, datafusion::error::DataFusionError::External(_));
    Ok(field
        .map_err(|error| if is_ours(&error) { error.into() } else { cannot_call(function.name(), args) })?
        .data_type()
        .clone())
}

fn or_null(mut value: Typed) -> Typed {
    if let Some(kernel) = Kernel::of(&value.expr).map(Kernel::or_null)
        && let Expr::ScalarFunction(call) = &mut value.expr
    {
        call.func = Arc::new(kernel.into());
    }
    value
}
