//! ALTER TABLE: from a table's definition to its next one. The format then checks its own rules, and commits it.

use boathouse_base::error::{Error, Result};
use boathouse_base::schema::{Field, Type, find_field, fold};
use boathouse_sql::{Alteration, Column, Name, Place};
use boathouse_table::{Attempt, TableDefinition, TableRef, update};
use datafusion::common::ScalarValue;

use super::columns::{check_names, default_of, new_field};
use super::create::check_may_set;
use super::refs::{drop_ref, set_ref};
use crate::names::OpenTable;
use crate::planning::Planner;

/// As in Spark, this property stands for the table's own comment.
const COMMENT: &str = "comment";

pub(crate) async fn alter_table(planner: &mut Planner, name: &Name, changes: &[Alteration]) -> Result<()> {
    let table = planner.open_to_change(name).await?;
    match changes {
        [Alteration::SetRef(set)] => set_ref(planner, &table, set).await,
        [Alteration::DropRef { kind, name, if_exists }] => drop_ref(planner, &table, *kind, name, *if_exists).await,
        _ => alter_open_table(planner, &table, changes).await,
    }
}

pub(crate) async fn alter_open_table(planner: &Planner, table: &OpenTable, changes: &[Alteration]) -> Result<()> {
    let _lock = table.address.locks.write_lock(&planner.process).await?;
    let table = table.refreshed().await?;
    let attempt = |current: TableRef| {
        let mut planner = planner.fresh();
        async move {
            if let [Alteration::Layout(change)] = changes {
                return current.try_change_layout(change).await;
            }
            let mut definition = current.definition().clone();
            for change in changes {
                alter(&mut planner, &mut definition, change).await?;
            }
            if definition == *current.definition() {
                return Ok(Attempt::Committed);
            }
            if definition.fields != current.definition().fields {
                check_names(&definition.fields)?;
            }
            current.try_alter(&definition).await
        }
    };
    update(&table.table, attempt).await
}

async fn alter(planner: &mut Planner, definition: &mut TableDefinition, change: &Alteration) -> Result<()> {
    match change {
        Alteration::AddColumn { column, if_not_exists } => {
            let mut field = new_field(planner, column).await?;
            let fields = siblings(&mut definition.fields, &column.name)?;
            if find_field(fields, &field.name).is_some() {
                let exists = Error::already_exists(format!("column '{}' already exists", column.name));
                return if *if_not_exists { Ok(()) } else { Err(exists) };
            }
            if !field.nullable && field.write_default.is_none() {
                return Err(Error::invalid(format!("new column '{}' needs a DEFAULT to be NOT NULL", column.name)));
            }
            field.initial_default.clone_from(&field.write_default);
            let last = fields.len();
            place(fields, field, column.place.as_ref(), last)
        }
        Alteration::DropColumn { name, if_exists } => {
            let is_used = key_columns(definition).any(|path| is_within(path, name));
            let fields = siblings(&mut definition.fields, name)?;
            match find_field(fields, name.last()) {
                None if *if_exists => Ok(()),
                None => Err(no_column(name)),
                Some(_) if is_used => {
                    Err(Error::invalid(format!("cannot drop '{name}': it is in the primary key or the partitioning")))
                }
                Some(_) if fields.len() == 1 => Err(Error::invalid(format!("cannot drop '{name}', the only column"))),
                Some(index) => {
                    fields.remove(index);
                    Ok(())
                }
            }
        }
        Alteration::RenameColumn { from, to } => rename(definition, from, to),
        Alteration::ModifyColumn(column) => {
            let fields = siblings(&mut definition.fields, &column.name)?;
            let index = find_field(fields, column.name.last()).ok_or_else(|| no_column(&column.name))?;
            let field = modified(planner, fields.remove(index), column).await?;
            place(fields, field, column.place.as_ref(), index)
        }
        Alteration::SetProperties(properties) => {
            check_may_set(&planner.session, properties)?;
            definition.properties.extend(properties.clone());
            if properties.contains_key(COMMENT) {
                definition.comment = definition.properties.remove(COMMENT);
            }
            Ok(())
        }
        Alteration::UnsetProperties(keys) => {
            definition.properties.retain(|key, _| !keys.contains(key));
            definition.comment.take_if(|_| keys.iter().any(|key| key == COMMENT));
            Ok(())
        }
        Alteration::Layout(_) | Alteration::SetRef(_) | Alteration::DropRef { .. } => Err(Error::invalid(
            "a change to a partition field, the sort order, a branch or a tag needs an ALTER TABLE of its own",
        )),
    }
}

async fn modified(planner: &mut Planner, mut field: Field, column: &Column) -> Result<Field> {
    if let Some(wanted) = &column.data_type {
        let widened = widened(&field.data_type, wanted).ok_or_else(|| {
            let has_variant = field.data_type == Type::Variant || *wanted == Type::Variant;
            let rule = if has_variant { "no type changes to or from VARIANT" } else { "a type can only be widened" };
            Error::invalid(format!("cannot change '{}' from {} to {wanted}: {rule}", column.name, field.data_type))
        })?;
        let cast = |value: ScalarValue| value.cast_to(&widened.to_arrow());
        field.initial_default = field.initial_default.map(cast).transpose()?;
        field.write_default = field.write_default.map(cast).transpose()?;
        field.data_type = widened;
    }
    if field.nullable && column.nullable == Some(false) {
        return Err(Error::invalid(format!("cannot make '{}' NOT NULL: its rows may hold NULL", column.name)));
    }
    field.nullable = column.nullable.unwrap_or(field.nullable);
    field.comment = column.comment.clone().or(field.comment);
    if let Some(expr) = &column.default {
        field.write_default = default_of(planner, &field, expr).await?;
    }
    Ok(field)
}

/// `to` with the field ids of `from`, if it holds every value of `from` unchanged.
fn widened(from: &Type, to: &Type) -> Option<Type> {
    use Type as T;
    let child =
        |from: &Field, to: &Field| Some(Field { data_type: widened(&from.data_type, &to.data_type)?, ..from.clone() });
    let is_wider = match (from, to) {
        (T::Array(from), T::Array(to)) => return Some(T::Array(child(from, to)?.into())),
        (T::Map { key, value }, T::Map { key: new_key, value: new_value }) if key.data_type == new_key.data_type => {
            return Some(T::Map { key: key.clone(), value: child(value, new_value)?.into() });
        }
        (T::Struct(from), T::Struct(to)) if from.iter().map(|f| fold(&f.name)).eq(to.iter().map(|f| fold(&f.name))) => {
            return from.iter().zip(to).map(|(from, to)| child(from, to)).collect::<Option<_>>().map(T::Struct);
        }
        (T::TinyInt, T::SmallInt | T::Int | T::BigInt) | (T::SmallInt, T::Int | T::BigInt) | (T::Int, T::BigInt) => {
            true
        }
        (T::Float, T::Double) | (T::Char(_) | T::Varchar(_), T::String) => true,
        (T::Char(from) | T::Varchar(from), T::Varchar(to)) => from <= to,
        (T::Decimal { precision: from, scale }, T::Decimal { precision: to, scale: new_scale }) => {
            from <= to && scale == new_scale
        }
        (T::Timestamp(from), T::Timestamp(to @ ..=6)) | (T::TimestampTz(from), T::TimestampTz(to @ ..=6)) => from <= to,
        _ => false,
    };
    (is_wider || from == to).then(|| to.clone())
}

/// The fields among which the last part of `name` belongs.
fn siblings<'a>(mut fields: &'a mut Vec<Field>, name: &Name) -> Result<&'a mut Vec<Field>> {
    let mut parents = name.0.split_last().map_or(&[][..], |(_, parents)| parents).iter();
    while let Some(parent) = parents.next() {
        let index = find_field(fields, parent).ok_or_else(|| no_column(name))?;
        let mut data_type = &mut fields[index].data_type;
        fields = loop {
            let (step, inner) = match data_type {
                Type::Struct(inner) => break inner,
                Type::Array(inner) => ("element", inner),
                Type::Map { value, .. } => ("value", value),
                _ => return Err(no_column(name)),
            };
            parents.next().filter(|part| fold(part) == step).ok_or_else(|| no_column(name))?;
            data_type = &mut inner.data_type;
        };
    }
    Ok(fields)
}

fn place(fields: &mut Vec<Field>, field: Field, place: Option<&Place>, otherwise: usize) -> Result<()> {
    let index = match place {
        None => otherwise,
        Some(Place::First) => 0,
        Some(Place::After(other)) => find_field(fields, other).ok_or_else(|| no_column(other))? + 1,
    };
    fields.insert(index, field);
    Ok(())
}

fn rename(definition: &mut TableDefinition, from: &Name, to: &str) -> Result<()> {
    let fields = siblings(&mut definition.fields, from)?;
    let index = find_field(fields, from.last()).ok_or_else(|| no_column(from))?;
    if find_field(fields, to).is_some_and(|other| other != index) {
        return Err(Error::already_exists(format!("column '{to}' already exists")));
    }
    fields[index].name = to.into();
    for path in key_columns(definition).filter(|path| is_within(path, from)) {
        *path = match from.0.len() {
            1 if fold(path) == fold(from.last()) => to.into(),
            depth => path
                .split('.')
                .zip(1..)
                .map(|(part, at)| if at == depth { to } else { part })
                .collect::<Vec<_>>()
                .join("."),
        };
    }
    Ok(())
}

/// The columns that the primary key and the partitioning name.
fn key_columns(definition: &mut TableDefinition) -> impl Iterator<Item = &mut String> {
    definition.primary_key.iter_mut().chain(definition.partitioning.iter_mut().map(|field| &mut field.column))
}

fn is_within(path: &str, column: &Name) -> bool {
    format!("{}.", fold(path)).starts_with(&format!("{}.", fold(&column.to_string())))
}

fn no_column(name: &(impl std::fmt::Display + ?Sized)) -> Error {
    Error::invalid(format!("the table has no column '{name}'"))
}
