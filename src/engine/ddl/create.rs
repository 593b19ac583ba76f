//! CREATE TABLE. A new table is staged, filled, and then appears in one commit, so a failure leaves nothing.

use std::ops::ControlFlow;
use std::sync::Arc;

use boathouse_base::error::{Error, ErrorKind, Result};
use boathouse_base::schema::{Field, Type, find_field};
use boathouse_query::binder::{PlannedQuery, Purpose};
use boathouse_query::exec::{SinkInput, Writing, Written};
use boathouse_query::plan::assignment_cast::AssignmentCast;
use boathouse_query::plan::create::{assign_all, fields_of};
use boathouse_query::plan::insert::InsertPlanner;
use boathouse_query::plan::{Lowered, Target};
use boathouse_sql::{Column, CreateTable};
use boathouse_storage::Uncommitted;
use boathouse_table::{Change, Operation, PartitionField, Properties, Start, TableDefinition, TableRef, Writers};
use datafusion::common::ScalarValue;
use datafusion::logical_expr::LogicalPlan;
use sqlparser::ast;

use crate::Role;
use crate::catalogs::sets_location;
use crate::dml::discard_on_error;
use crate::dml::ingest::ClientRows;
use crate::names::{self, Address, OpenTable};
use crate::planning::Context;

/// A new table's first rows.
pub(crate) enum Filling<'a> {
    Empty,
    /// Analyzed, with a column for each of the table's.
    Query(Box<LogicalPlan>),
    Client(&'a ClientRows),
}

impl Context {
    pub async fn create_table(&mut self, create: &CreateTable) -> Result<u64> {
        let address = if create.temporary {
            names::temporary_address(&self.engine, &self.session, &create.name).await?
        } else {
            names::lasting_address(&self.engine, &self.session, &create.name).await?
        };
        let format = address.catalog.tables.format();
        if let Some(asked) =
            create.format.as_ref().filter(|asked| !create.temporary && !asked.eq_ignore_ascii_case(format))
        {
            return Err(Error::invalid(format!(
                "catalog {} holds {format} tables, not {asked} tables. Name another catalog, or SWITCH to it.",
                address.catalog.name
            )));
        }
        if create.location.is_some() {
            self.session.require(Role::Admin, "setting a table's location")?;
        }
        self.check_may_set(&create.properties)?;

        let (address, exists) = address.respelled().await??;
        if exists && !create.or_replace {
            return if create.if_not_exists { Ok(0) } else { Err(address.taken()) };
        }
        let (definition, query) = self.plan_new_table(create).await?;
        let filling = query.map_or(Filling::Empty, |query| Filling::Query(Box::new(query.plan)));
        match self.create(address, definition, create.or_replace, filling).await {
            Err(error) if create.if_not_exists && error.kind() == ErrorKind::AlreadyExists => Ok(0),
            outcome => outcome,
        }
    }

    pub fn check_may_set(&self, properties: &Properties) -> Result<()> {
        match properties.keys().find(|key| sets_location(key)) {
            Some(key) => self.session.require(Role::Admin, &format!("setting '{key}'")),
            None => Ok(()),
        }
    }

    /// The table's definition, and the query that fills it.
    pub async fn plan_new_table(&mut self, create: &CreateTable) -> Result<(TableDefinition, Option<PlannedQuery>)> {
        let mut definition = TableDefinition {
            properties: create.properties.clone(),
            comment: create.comment.clone(),
            location: create.location.clone(),
            ..Default::default()
        };
        for column in &create.columns {
            definition.fields.push(self.new_field(column).await?);
        }
        let planned = match &create.query {
            None => None,
            Some(query) if definition.fields.is_empty() => {
                let planned = self.plan(Lowered::plain(query.clone(), Purpose::CreateTable)).await?;
                definition.fields = fields_of(query, &planned, &|provider| self.fields_of(provider))?;
                Some(planned)
            }
            Some(query) => {
                let lowered = InsertPlanner::new(Target::new(&definition, &self.settings), &[], &[])?.lower(query)?;
                Some(self.plan(lowered).await?)
            }
        };
        let fields = &definition.fields;
        let key = Target::new(&definition, &self.settings).positions(create.primary_key.iter().map(String::as_str))?;
        let partition_field =
            |field: &PartitionField| Ok(PartitionField { column: spelled_path(fields, &field.column)?, ..*field });
        definition.partitioning = create.partitioning.iter().map(partition_field).collect::<Result<_>>()?;
        definition.primary_key = key.into_iter().map(|column| fields[column].name.clone()).collect();
        Ok((definition, planned))
    }

    pub async fn create(
        &mut self,
        address: Address,
        mut definition: TableDefinition,
        replace: bool,
        filling: Filling<'_>,
    ) -> Result<u64> {
        address.check_new_name()?;
        check_names(&definition.fields)?;
        definition.properties = address.catalog.new_table_properties(&definition.properties);
        let staged = address.catalog.tables.stage(&address.name, definition, replace).await?;
        self.target = Some(OpenTable::staged(address.clone(), staged.clone()));
        let (files, Written { change, row_count }) = loop {
            let files = Arc::new(Uncommitted::new(staged.storage().clone()));
            match discard_on_error(self.fill(&staged, &filling, &files).await, &files).await {
                Err(error) if self.retries_in_low_memory(&error) => {}
                written => break (files, written?),
            }
        };
        let lock = address.locks.write_lock().await?;
        // A catalog would take the same name in another case for a different one.
        if !replace && address.respelled().await??.1 {
            files.discard().await;
            return Err(address.taken());
        }
        self.commit_locked(&OpenTable::staged(address, staged), Start::Base, change, files, lock).await?;
        Ok(row_count)
    }

    async fn fill(&mut self, table: &TableRef, filling: &Filling<'_>, files: &Arc<Uncommitted>) -> Result<Written> {
        match filling {
            Filling::Empty => Ok(Written { change: Change::new(Operation::Append), row_count: 0 }),
            Filling::Client(rows) => self.write_client_rows(table, rows, files).await,
            Filling::Query(plan) => {
                if table.writers() != Writers::Any {
                    self.keep_row_order();
                }
                let plan = assign_all(plan.as_ref().clone(), Target::new(table.definition(), &self.settings))?;
                self.write_query(&Writing::new(table, Operation::Append, SinkInput::Rows), plan, files).await
            }
        }
    }

    pub async fn new_field(&mut self, column: &Column) -> Result<Field> {
        let data_type =
            column.data_type.clone().ok_or_else(|| Error::invalid(format!("{} needs a type", column.name)))?;
        let mut field = Field::new(column.name.last(), data_type).with_nullable(column.nullable != Some(false));
        field.comment.clone_from(&column.comment);
        if let Some(expr) = &column.default {
            field.write_default = self.default_of(&field, expr).await?;
            if field.write_default.is_none() && !field.nullable {
                return Err(Error::invalid(format!(
                    "column '{}' is NOT NULL, so its default cannot be NULL",
                    field.name
                )));
            }
        }
        Ok(field)
    }

    /// `None` for NULL.
    pub async fn default_of(&mut self, field: &Field, expr: &ast::Expr) -> Result<Option<ScalarValue>> {
        let refused = |cause: &str| Err(Error::invalid(format!("column '{}': {cause}", field.name)));
        let is_null = matches!(expr, ast::Expr::Value(literal) if literal.value == ast::Value::Null);
        if field.data_type.contains_variant() && !is_null {
            return refused("the default of a VARIANT must be NULL");
        }
        // Both formats store a value, so now() would freeze at this moment.
        let is_call = |expr: &ast::Expr| match expr {
            ast::Expr::Function(_) | ast::Expr::Subquery(_) => ControlFlow::Break(()),
            _ => ControlFlow::Continue(()),
        };
        if ast::visit_expressions(expr, is_call).is_break() {
            return refused("a default must be a literal");
        }
        let value = self.constant(expr).await?;
        if value.is_null() { Ok(None) } else { AssignmentCast::updated(field, &self.settings).scalar(&value).map(Some) }
    }
}

/// Names match in any case, so two that differ only in case are one.
pub(crate) fn check_names(fields: &[Field]) -> Result<()> {
    let mut seen = std::collections::HashSet::new();
    let row_lineage = [Field::row_id(), Field::last_updated_sequence()];
    for field in fields {
        let name = &field.name;
        if name.is_empty() || name.starts_with('$') || find_field(&row_lineage, name).is_some() {
            return Err(Error::invalid(format!("a column cannot be called '{name}'. Give it another name, with AS.")));
        }
        if !seen.insert(boathouse_base::schema::fold(name)) {
            return Err(Error::invalid(format!("two columns are called '{name}'")));
        }
        check_nested_names(&field.data_type).map_err(|error| error.context(format!("column '{name}'")))?;
    }
    Ok(())
}

fn check_nested_names(data_type: &Type) -> Result<()> {
    let mut seen = std::collections::HashSet::new();
    data_type.children().into_iter().try_for_each(|child| {
        match seen.insert(boathouse_base::schema::fold(&child.name)) {
            true => check_nested_names(&child.data_type),
            false => Err(Error::invalid(format!("two fields are called '{}'", child.name))),
        }
    })
}

/// A column, or a dotted path into structs, as the fields spell it.
fn spelled_path(fields: &[Field], path: &str) -> Result<String> {
    if let Some(column) = find_field(fields, path) {
        return Ok(fields[column].name.clone());
    }
    let parent = path.split_once('.').and_then(|(head, rest)| Some((&fields[find_field(fields, head)?], rest)));
    match parent {
        Some((Field { name, data_type: Type::Struct(inner), .. }, rest)) => {
            Ok(format!("{name}.{}", spelled_path(inner, rest)?))
        }
        _ => Err(Error::invalid(format!("cannot partition by '{path}': the table has no such column"))),
    }
}
