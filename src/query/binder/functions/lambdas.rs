//! Plans the functions that take a lambda, such as `transform(xs, x -> x + 1)`.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, BooleanArray};
use arrow::datatypes::DataType;
use boathouse_base::error::{Error, Result};
use boathouse_base::schema::fold;
use datafusion::common::Column;
use datafusion::logical_expr::{Expr, ScalarUDF};
use foldhash::HashSet;
use sqlparser::ast;

use crate::binder::call::Call;
use crate::binder::closure::{Closure, Kind};
use crate::binder::context::{Binder, Typed, contains};
use crate::binder::routines::Routine;
use crate::binder::scope::Scope;
use crate::binder::types::{CoercionContext, common_type};

/// A sum of decimals would widen at every step.
const MAX_WIDENINGS: usize = 2;

/// A lambda whose body is being planned.
pub struct Frame {
    /// By their folded names.
    parameters: Vec<(String, Typed)>,
    /// The values from around it that its body reads.
    captured: Vec<Typed>,
}

impl Frame {
    /// The column by which the body reads `value`.
    fn capture(&mut self, value: Typed) -> Typed {
        if value.expr.as_literal().is_some() {
            return value;
        }
        let known = self.captured.iter().position(|known| known.expr == value.expr);
        let column = own_column(2 + known.unwrap_or(self.captured.len()), &value.data_type);
        self.captured.extend(known.is_none().then_some(value));
        column
    }
}

fn own_column(index: usize, data_type: &DataType) -> Typed {
    Typed::new(Expr::Column(Column::new_unqualified(format!("${index}"))), data_type.clone())
}

/// A body, and the values that it has captured.
struct Planned {
    body: Typed,
    captured: Vec<Typed>,
}

impl Planned {
    fn call(self, kind: Kind, own: &[Typed; 2], args: Vec<Typed>, returns: DataType) -> Typed {
        let types = own.iter().chain(&self.captured).map(|value| value.data_type.clone()).collect();
        let closure = ScalarUDF::new_from_impl(Closure::new(kind, self.body.expr, types, returns.clone()));
        Typed::new(closure.call(args.into_iter().chain(self.captured).map(|arg| arg.expr).collect()), returns)
    }
}

/// Stands in the catalog for a call that has no lambda.
pub fn missing(_: &Binder<'_>, name: &str, _: Vec<Typed>) -> Result<Typed> {
    Err(Error::invalid(format!("{name} needs a lambda, such as x -> x + 1")))
}

impl Binder<'_> {
    /// What the start of a dotted name stands for, and how many of its parts that took.
    pub fn resolve_in_lambdas(&mut self, name: &[ast::Ident], scope: &Scope<'_>) -> Result<(Typed, usize)> {
        let is_named = |(own, _): &&(String, Typed)| name.first().is_some_and(|first| fold(&first.value) == *own);
        let parameter = self
            .lambdas
            .iter()
            .enumerate()
            .rev()
            .find_map(|(depth, frame)| Some((depth + 1, frame.parameters.iter().find(is_named)?.1.clone(), 1)));
        let (depth, value, parts_used) = match parameter {
            Some(parameter) => parameter,
            None => scope.resolve(name).map(|found| (0, found.value, found.parts_used))?,
        };
        Ok((self.lambdas[depth..].iter_mut().fold(value, |value, frame| frame.capture(value)), parts_used))
    }

    pub(super) fn call_with_lambdas(
        &mut self,
        written: &str,
        args: Vec<ast::Expr>,
        scope: &Scope<'_>,
    ) -> Result<Typed> {
        let function = super::find_function(written)?;
        let (mut values, mut lambdas) = (Vec::new(), Vec::new());
        for arg in args {
            match arg {
                ast::Expr::Lambda(lambda) => {
                    values.push(Typed::null());
                    lambdas.push(lambda);
                }
                value => values.push(self.expr(value, scope)?),
            }
        }
        let mut values = self.fit_arguments(written, function, values)?;
        values.truncate(values.len() - lambdas.len());
        match (function.name(), &values[..], &lambdas[..]) {
            ("transform", [array], [lambda]) => self.each(Kind::Transform, array.clone(), &[], lambda, scope),
            ("filter", [array], [lambda]) => self.each(Kind::Filter, array.clone(), &[], lambda, scope),
            (name @ ("exists" | "forall"), [array], [lambda]) => {
                let tests = self.each(Kind::Transform, array.clone(), &[], lambda, scope)?;
                self.as_condition(Typed::new(Expr::default(), self.array_element_type(name, &tests)?), name)?;
                let tests = self.coerce(tests, &DataType::new_list(DataType::Boolean, true))?;
                Ok(self
                    .kernel(Routine::FIND_BOOLEAN, DataType::Boolean)
                    .call([tests, Typed::literal(i64::from(name == "exists"))]))
            }
            ("zip_with", [_, _], [lambda]) => {
                let pairs =
                    self.expand("CASE WHEN a IS NOT NULL AND b IS NOT NULL THEN arrays_zip(a, b) END", values)?;
                self.each(Kind::Transform, pairs, &["a['1']", "a['2']"], lambda, scope)
            }
            ("array_sort", [array], [lambda]) => {
                let own = [0, 1]
                    .map(|index| self.array_element_type(written, array).map(|element| own_column(index, &element)));
                let [left, right] = own;
                let own = [left?, right?];
                let mut planned = self.lambda(lambda, own.to_vec(), 2, scope)?;
                planned.body = self.expand("CAST(sign(a) AS BIGINT)", vec![planned.body])?;
                Ok(planned.call(Kind::Sort, &own, vec![array.clone()], array.data_type.clone()))
            }
            ("aggregate", [array, start], [merge, finish @ ..]) => {
                let result = self.fold(array.clone(), start.clone(), merge, scope)?;
                let Some(finish) = finish.first() else { return Ok(result) };
                let results = self.expand("CASE WHEN a IS NOT NULL THEN array(b) END", vec![array.clone(), result])?;
                let finished = self.each(Kind::Transform, results, &["a"], finish, scope)?;
                self.subscript(finished, Typed::literal(1_i64))
            }
            (name, [_, ..], [lambda]) if values.iter().all(|map| matches!(map.data_type, DataType::Map(..))) => {
                self.over_maps(name, values, lambda, scope)
            }
            _ => Err(Error::invalid(format!("{written} is called as {written}({})", function.forms))),
        }
    }

    fn over_maps(
        &mut self,
        name: &str,
        mut maps: Vec<Typed>,
        lambda: &ast::LambdaFunction,
        scope: &Scope<'_>,
    ) -> Result<Typed> {
        const ENTRY: &[&str] = &["a['key']", "a['value']"];
        let (kind, entries, parameters, result) = match name {
            "map_filter" => (Kind::Filter, "map_entries(a)", ENTRY, "map_from_entries(b)"),
            "transform_keys" => (Kind::Transform, "map_entries(a)", ENTRY, "map_from_arrays(b, map_values(a))"),
            "transform_values" => (Kind::Transform, "map_entries(a)", ENTRY, "map_from_arrays(map_keys(a), b)"),
            _ => (
                Kind::Transform,
                "transform(array_union(map_keys(a), map_keys(b)), k -> (k, a[k], b[k]))",
                &["a.c0", "a.c1", "a.c2"][..],
                "map_from_arrays(array_union(map_keys(a), map_keys(b)), c)",
            ),
        };
        maps = maps.into_iter().map(|map| self.copyable(map)).collect::<Result<_>>()?;
        let entries = self.expand(entries, maps.clone())?;
        maps.push(self.each(kind, entries, parameters, lambda, scope)?);
        self.expand(result, maps)
    }

    /// `parameters` make the lambda's own from the element `a`. With none, it gets the element and perhaps its index.
    fn each(
        &mut self,
        kind: Kind,
        array: Typed,
        parameters: &[&str],
        lambda: &ast::LambdaFunction,
        scope: &Scope<'_>,
    ) -> Result<Typed> {
        let own = [own_column(0, &self.array_element_type("a lambda", &array)?), own_column(1, &DataType::Int64)];
        let parts =
            parameters.iter().map(|part| self.expand(part, vec![own[0].clone()])).collect::<Result<Vec<_>>>()?;
        let mut planned =
            self.lambda(lambda, if parts.is_empty() { own.to_vec() } else { parts }, parameters.len().max(1), scope)?;
        let element = match kind {
            Kind::Filter => {
                planned.body = Typed::boolean(self.as_condition(planned.body, "a filter's lambda")?);
                &own[0].data_type
            }
            _ => &planned.body.data_type,
        };
        let returns = DataType::new_list(element.clone(), true);
        Ok(planned.call(kind, &own, vec![array], returns))
    }

    fn fold(&mut self, array: Typed, start: Typed, lambda: &ast::LambdaFunction, scope: &Scope<'_>) -> Result<Typed> {
        let (element, mut so_far) = (self.array_element_type("aggregate", &array)?, start.data_type.clone());
        for _ in 0..=MAX_WIDENINGS {
            let own = [own_column(0, &so_far), own_column(1, &element)];
            let mut planned = self.lambda(lambda, own.to_vec(), 2, scope)?;
            let wider = match common_type([&so_far, &planned.body.data_type], CoercionContext::Choice, "aggregate")? {
                DataType::Decimal128(_, scale) => DataType::Decimal128(38, scale),
                other => other,
            };
            if wider == so_far {
                planned.body = self.coerce(planned.body, &so_far)?;
                return Ok(planned.call(Kind::Fold, &own, vec![array, self.coerce(start, &so_far)?], so_far));
            }
            so_far = wider;
        }
        Err(Error::invalid("each step of this aggregate needs a wider type than the last. CAST the lambda's result."))
    }

    fn lambda(
        &mut self,
        lambda: &ast::LambdaFunction,
        values: Vec<Typed>,
        least_count: usize,
        scope: &Scope<'_>,
    ) -> Result<Planned> {
        let names: Vec<_> = lambda.params.iter().map(|parameter| fold(&parameter.name.value)).collect();
        if !(least_count..=values.len()).contains(&names.len())
            || names.iter().collect::<HashSet<_>>().len() < names.len()
        {
            let count = if least_count < values.len() {
                format!("{least_count} or {}", values.len())
            } else {
                least_count.to_string()
            };
            return Err(Error::invalid(format!(
                "the lambda {lambda} must have {count} parameters, each with a name of its own"
            )));
        }
        self.lambdas.push(Frame { parameters: names.into_iter().zip(values).collect(), captured: Vec::new() });
        let body = self.expr((*lambda.body).clone(), scope);
        let (captured, body) = (self.lambdas.pop().map(|frame| frame.captured).unwrap_or_default(), body?);
        let needs_rows =
            |part: &Expr| matches!(part, Expr::AggregateFunction(_) | Expr::WindowFunction(_) | Expr::Unnest(_));
        if body.expr.is_volatile() || contains(&body.expr, needs_rows) {
            return Err(Error::unsupported(
                "a lambda cannot call random, uuid, explode, or an aggregate or window function. Give that an alias before it.",
            ));
        }
        Ok(Planned { body, captured })
    }
}

/// For each list of booleans: the second argument if it is among them, else NULL if one is, else its opposite.
pub fn find_boolean(call: &Call<'_>) -> Result<ArrayRef> {
    let (lists, wanted) = (call.array(0)?, call.integers(1)?.get(0) == Some(1));
    let find = |list: Option<ArrayRef>| {
        let list = list?;
        if list.as_boolean().iter().any(|value| value == Some(wanted)) {
            Some(wanted)
        } else {
            (list.null_count() == 0).then_some(!wanted)
        }
    };
    Ok(Arc::new(lists.as_list::<i32>().iter().map(find).collect::<BooleanArray>()))
}
