//! A procedure's arguments, by name or position.

use std::collections::HashMap;

use boathouse_base::error::{Error, Result};
use boathouse_base::settings::Settings;
use boathouse_sql::{self as sql, Argument, Call, Name};
use boathouse_table::Properties;
use datafusion::common::ScalarValue;
use sqlparser::ast;

use crate::names::full_name;
use crate::planning::Planner;
use crate::planning::constants::{as_text, epoch_ms};

/// An argument that is NULL counts as left out.
pub(crate) struct Arguments<'a> {
    call: &'a Call,
    given: HashMap<&'static str, &'a Argument>,
    values: HashMap<&'static str, ScalarValue>,
}

/// `parameters` are the procedure's names in order. `a|b` is one with two spellings, known here by the first.
pub(crate) async fn arguments<'a>(
    planner: &mut Planner,
    call: &'a Call,
    parameters: &[&'static str],
) -> Result<Arguments<'a>> {
    let first_spelling = |parameter: &'static str| parameter.split('|').next().unwrap_or(parameter);
    let mut arguments = Arguments { call, given: HashMap::new(), values: HashMap::new() };
    for (position, (name, argument)) in call.arguments.iter().enumerate() {
        let parameter = match name {
            Some(name) => parameters.iter().find(|parameter| parameter.split('|').any(|known| known == name)),
            None => parameters.get(position),
        };
        let parameter = parameter.copied().map(first_spelling).ok_or_else(|| {
            let known: Vec<_> = parameters.iter().copied().map(first_spelling).collect();
            let name = name.clone().unwrap_or_else(|| format!("number {}", position + 1));
            Error::invalid(format!("{} has no argument {name}. It takes {}.", call.procedure, known.join(", ")))
        })?;
        if arguments.given.insert(parameter, argument).is_some() {
            return Err(Error::invalid(format!("the argument {parameter} is given twice")));
        }
        if let Argument::Value(expr) = argument {
            let value = planner.constant(expr).await.map_err(|error| error.context(format!("argument {parameter}")))?;
            arguments.values.insert(parameter, value);
        }
    }
    Ok(arguments)
}

impl Arguments<'_> {
    pub fn value(&self, name: &str) -> Result<Option<&ScalarValue>> {
        match (self.values.get(name), self.given.contains_key(name)) {
            (None, true) => Err(Error::invalid(format!("the argument {name} takes one value"))),
            (value, _) => Ok(value.filter(|value| !value.is_null())),
        }
    }

    pub fn text(&self, name: &str) -> Result<Option<String>> {
        let refused = || Error::invalid(format!("the argument {name} does not take a time or an interval"));
        self.value(name)?.map(|value| as_text(value).ok_or_else(refused)).transpose()
    }

    /// In milliseconds since 1970.
    pub fn time_ms(&self, name: &str, settings: &Settings) -> Result<Option<i64>> {
        self.value(name)?.map(|value| epoch_ms(value, name, settings)).transpose()
    }

    /// `what` names the kind of value for an error.
    fn parsed<T: std::str::FromStr>(&self, name: &str, what: &str) -> Result<Option<T>> {
        let parse = |text: String| {
            text.to_ascii_lowercase()
                .parse()
                .map_err(|_| Error::invalid(format!("the argument {name} takes {what}, not '{text}'")))
        };
        self.text(name)?.map(parse).transpose()
    }

    pub fn id(&self, name: &str) -> Result<Option<i64>> {
        self.parsed(name, "a snapshot id")
    }

    pub fn count(&self, name: &str) -> Result<Option<usize>> {
        Ok(self.parsed::<std::num::NonZeroUsize>(name, "a whole number above 0")?.map(Into::into))
    }

    pub fn flag(&self, name: &str) -> Result<bool> {
        Ok(self.parsed(name, "true or false")?.unwrap_or(false))
    }

    pub fn required<T>(&self, name: &str, read: impl FnOnce(&Self, &str) -> Result<Option<T>>) -> Result<T> {
        read(self, name)?.ok_or_else(|| Error::invalid(format!("{} needs the argument {name}", self.call.procedure)))
    }

    /// The catalog of `CALL catalog.system.procedure` is that of a table which names none.
    pub fn table(&self, session: &crate::Session) -> Result<Name> {
        if let Some(Argument::Table(name)) = self.given.get("table") {
            return Ok(name.clone());
        }
        let text = self.required("table", Self::text)?;
        let name = sql::parse_name(&text).unwrap_or_else(|_| Name(text.split('.').map(Into::into).collect()));
        Ok(match (self.call.catalog.as_deref(), name.0.as_slice()) {
            (catalog @ Some(_), [table]) => full_name(session, catalog, None, table),
            (catalog @ Some(_), [database, table]) => full_name(session, catalog, Some(database), table),
            _ => name,
        })
    }

    pub fn condition(&self, name: &str) -> Result<Option<ast::Expr>> {
        if let Some(Argument::Condition(expr)) = self.given.get(name) {
            return Ok(Some(expr.as_ref().clone()));
        }
        self.text(name)?.filter(|text| !text.trim().is_empty()).map(|text| sql::parse_expression(&text)).transpose()
    }

    /// `map('k', 'v')` or `'k=v,k=v'`.
    pub fn options(&self, name: &str) -> Result<Properties> {
        if let Some(Argument::Map(options)) = self.given.get(name) {
            return Ok(options.clone());
        }
        let text = self.text(name)?.unwrap_or_default();
        let pair = |pair: &str| match pair.split_once('=') {
            Some((key, value)) => Ok((key.trim().into(), value.trim().into())),
            None => Err(Error::invalid(format!("{name}: '{pair}' is not key=value"))),
        };
        text.split(',').filter(|pair| !pair.trim().is_empty()).map(pair).collect()
    }
}
