//! Opens the tables that a statement names: as they are, as they were, or as its transaction has left them.

use std::collections::HashMap;
use std::ops::ControlFlow;
use std::sync::Arc;

use arrow::array::RecordBatch;
use boathouse_base::error::{Error, Result};
use boathouse_base::schema::fold;
use boathouse_query::binder::{BoundTable, Source, Sources, TableReference};
use boathouse_query::exec::{SystemColumns, TableChanges, TableSource};
use boathouse_query::plan::TARGET_TABLE;
use boathouse_query::plan::insert::PARAMETER_TABLE;
use boathouse_sql::Name;
use boathouse_table::{AsOf, TableName};
use datafusion::catalog::{MemTable, TableProvider};
use sqlparser::ast::{Expr, Value, ValueWithSpan, Visit, visit_expressions};

use super::constants::as_text;
use super::views::NameContext;
use super::{Planner, Scan};
use crate::names::{self, Address, Lookup, OpenTable};
use crate::refs;
use crate::system::{catalog_tables, metadata_tables};

impl Planner {
    /// Opens a table with the pending writes of the statement's transaction.
    pub async fn open(&mut self, name: &Name) -> Result<OpenTable> {
        self.open_at(&names::address(&self.engine, &self.session, name).await?).await
    }

    pub async fn open_to_change(&mut self, name: &Name) -> Result<OpenTable> {
        self.open_at(&names::address(&self.engine, &self.session, name).await?.writable(&self.session)?).await
    }

    /// Where a statement writes rows, which may be a branch.
    pub async fn address_to_write(&self, name: &Name) -> Result<Address> {
        refs::address(&self.engine, &self.session, name).await?.writable(&self.session)
    }

    /// Without the transaction's pending writes, which an append need not see.
    pub async fn open_committed(&self, address: &Address) -> Result<OpenTable> {
        match self.process.transaction().and_then(|transaction| transaction.pending(address)) {
            Some(pending) => Ok(pending.base.clone()),
            None => address.look_up().await?.existing(),
        }
    }

    pub async fn open_at(&mut self, address: &Address) -> Result<OpenTable> {
        self.look_up(address).await?.existing()
    }

    async fn look_up(&mut self, address: &Address) -> Result<Lookup> {
        if let Some(table) = self.opened.iter().find(|table| table.address.is_same_table(address)) {
            return Ok(Lookup::Found(table.clone()));
        }
        let found = match self.process.transaction().and_then(|transaction| transaction.pending(address)) {
            Some(pending) => Lookup::Found(pending.preview().await?),
            None => address.look_up().await?,
        };
        if let Lookup::Found(table) = &found {
            self.opened.push(table.clone());
        }
        Ok(found)
    }

    /// Opens the tables of each catalog with no commit of several of them in between.
    async fn open_together(&mut self, mut addresses: Vec<Address>) -> Result<()> {
        addresses.sort_by(|left, right| left.catalog.name.cmp(&right.catalog.name));
        for neighbours in addresses.chunk_by(|left, right| left.catalog.name == right.catalog.name) {
            if let [first, _, ..] = neighbours {
                let _no_joint_commit = self.process.clone().wait_for(first.catalog.joint_commits.read()).await?;
                for address in neighbours {
                    self.look_up(address).await?;
                }
            }
        }
        Ok(())
    }

    pub(super) async fn bind_all(&mut self, references: Vec<TableReference>, context: &NameContext) -> Result<Sources> {
        let (opened_count, scan_count) = (self.opened.len(), self.scans.len());
        self.views.clear();
        let sources = self.bind_level(references.clone(), context).await?;
        if self.views.is_empty() || self.opened.len() < opened_count + 2 {
            return Ok(sources);
        }
        // Only now is it known which tables the views read.
        let addresses = self.opened.drain(opened_count..).map(|table| table.address).collect();
        self.scans.truncate(scan_count);
        self.views.clear();
        self.open_together(addresses).await?;
        self.bind_level(references, context).await
    }

    /// The names of one query, or of one view's.
    pub(super) async fn bind_level(
        &mut self,
        references: Vec<TableReference>,
        context: &NameContext,
    ) -> Result<Sources> {
        let (mut tables, mut named) = (HashMap::new(), Vec::new());
        for reference in references {
            let mut name = Name(reference.parts.clone());
            let bound = match (name.last(), &self.target, &self.parameters) {
                (function, ..) if let Some(arguments) = &reference.file_arguments => {
                    crate::files::read::bind(self, function, arguments).await?
                }
                (TARGET_TABLE, Some(target), _) => self.scan(target.clone(), true)?,
                (PARAMETER_TABLE, _, Some(parameters)) => in_memory(parameters.clone())?,
                _ => {
                    let split =
                        name.last().rsplit_once('$').map(|(table, suffix)| (table.to_owned(), suffix.to_owned()));
                    let (table, suffix) = split.filter(|_| reference.changes.is_none()).unzip();
                    name.0.last_mut().into_iter().zip(table).for_each(|(last, table)| *last = table);
                    named.push((context.address(self, name).await?, suffix, reference));
                    continue;
                }
            };
            tables.insert(reference, Source::Table(bound));
        }
        self.open_together(named.iter().map(|(address, ..)| address.clone()).collect()).await?;
        for (address, suffix, reference) in named {
            context.refuse_cycle(&address)?;
            let is_plain = suffix.is_none()
                && address.reference.is_none()
                && reference.version.is_none()
                && reference.changes.is_none();
            let source = match self.look_up(&address).await? {
                Lookup::View(view) if is_plain => Source::View(self.bind_view(view, context).await?),
                Lookup::NoTable(_) | Lookup::NoDatabase(_)
                    if let Some(provider) = catalog_tables::provider(self, &address).filter(|_| is_plain) =>
                {
                    Source::Table(bound(provider))
                }
                found => Source::Table(self.bind(found.existing()?, suffix.as_deref(), &reference).await?),
            };
            tables.insert(reference, source);
        }
        Ok(tables)
    }

    async fn bind(
        &mut self,
        mut table: OpenTable,
        suffix: Option<&str>,
        reference: &TableReference,
    ) -> Result<BoundTable> {
        let address = &table.address.clone();
        if address.reference.is_some() && reference.version.is_some() {
            return Err(Error::invalid(format!("time travel takes a table, and {address} names a branch or a tag")));
        }
        let reads_history = reference.version.is_some()
            || reference.changes.is_some()
            || suffix.is_some_and(metadata_tables::is_history);
        let is_pending = self.process.transaction().is_some_and(|transaction| transaction.pending(address).is_some());
        if reads_history && is_pending {
            table = self.open_committed(address).await?;
        }
        if let Some(range) = &reference.changes {
            return self.changes(table, range).await;
        }
        // A statement is described before its parameters are bound, and then the present stands in for the past.
        if let Some(version) = reference.version.as_ref().filter(|version| self.is_known(*version)) {
            table = table.as_of(&self.point_in_history(&table.table, version).await?).await?;
        }
        match suffix {
            Some(suffix) => Ok(bound(metadata_tables::provider(&table.table, suffix).await?)),
            // As in Spark, the columns of a branch or a tag are qualified by its name as it is written.
            None if reference.parts.last() != Some(&fold(&address.name.table)) => {
                Ok(BoundTable { full_name: None, ..self.scan(table, false)? })
            }
            None => self.scan(table, false),
        }
    }

    /// False if `syntax` has a parameter that is not bound yet.
    pub fn is_known(&self, syntax: &impl Visit) -> bool {
        let stop_at_parameter = |expr: &Expr| match expr {
            Expr::Value(ValueWithSpan { value: Value::Placeholder(_), .. }) => ControlFlow::Break(()),
            _ => ControlFlow::Continue(()),
        };
        self.parameters.is_some() || visit_expressions(syntax, stop_at_parameter).is_continue()
    }

    async fn changes(&mut self, table: OpenTable, (from, to): &(Expr, Option<Expr>)) -> Result<BoundTable> {
        let mut snapshot_ids = Vec::new();
        if self.is_known(from) && self.is_known(to) {
            let (from, last) = (self.snapshot_id(from).await?, table.table.snapshot_id());
            let to = match to {
                Some(to) => Some(self.snapshot_id(to).await?).filter(|id| *id != 0),
                None => last,
            };
            snapshot_ids = match to {
                Some(to) => table.table.snapshots_between(Some(from).filter(|id| *id != 0), to).await?,
                None if from == 0 => Vec::new(),
                None => return Err(boathouse_table::broken_history(table.table.name(), Some(from))),
            };
            // Expiry goes oldest first.
            if let Some(oldest) = Some(from).filter(|id| *id != 0).or(snapshot_ids.first().copied()) {
                self.pinned.push(table.as_of(&AsOf::Snapshot(oldest)).await?);
            }
        }
        let changes = TableChanges::new(table.table.clone(), snapshot_ids)?;
        Ok(BoundTable { spellings: changes.spellings(), provider: Arc::new(changes), full_name: None })
    }

    async fn snapshot_id(&mut self, expr: &Expr) -> Result<i64> {
        as_text(&self.constant(expr).await?).and_then(|text| text.parse().ok()).ok_or_else(|| {
            Error::invalid(format!(
                "table_changes takes a snapshot id, or 0 for the time before the table's first snapshot. {expr} is neither."
            ))
        })
    }

    fn scan(&mut self, table: OpenTable, is_target: bool) -> Result<BoundTable> {
        let row_lineage = table.table.has_row_lineage() && (is_target || self.names_row_lineage);
        let source = TableSource::new(table.table.clone(), SystemColumns { row_lineage, identity: is_target })?;
        let spellings = table.table.definition().fields.iter().map(|field| field.name.clone()).collect();
        let TableName { database, table: name } = &table.address.name;
        let full_name = Some([&table.address.catalog.name, database, name].map(|part| fold(part)).into());
        let provider = source.provider();
        self.scans.push(Scan { table, source, provider: provider.clone() });
        Ok(BoundTable { provider, spellings, full_name })
    }
}

fn in_memory(batch: RecordBatch) -> Result<BoundTable> {
    Ok(bound(Arc::new(MemTable::try_new(batch.schema(), vec![vec![batch]])?)))
}

fn bound(provider: Arc<dyn TableProvider>) -> BoundTable {
    let spellings = provider.schema().fields().iter().map(|field| fold(field.name())).collect();
    BoundTable { provider, spellings, full_name: None }
}
