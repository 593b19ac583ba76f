//! Opens the views that a query names, and the tables behind them.

use std::sync::Arc;

use boathouse_base::error::{Error, Result};
use boathouse_base::schema::fold;
use boathouse_query::binder::{BoundView, Source, table_references};
use boathouse_sql::Name;
use boathouse_table::{View, ViewQuery};
use sqlparser::ast;

use super::Planner;
use crate::ddl::views::{DIALECT, QUERY_COLUMNS, SOURCE_COLUMNS};
use crate::names::{self, Address};
use crate::refs::take_ref;

const MAX_DEPTH: usize = 64;

/// Where a query's names are looked up: as its session would, or as a view says.
#[derive(Clone, Default)]
pub struct NameContext {
    /// The views that lead here, the innermost last.
    views: Vec<Address>,
    /// The innermost one's catalog and database for names that have none.
    defaults: Option<(String, String)>,
}

impl NameContext {
    pub(crate) fn of_view(view: &Address, catalog: &str, database: &str) -> Self {
        Self { views: vec![view.clone()], defaults: Some((catalog.into(), database.into())) }
    }

    pub(super) async fn address(&self, planner: &Planner, mut name: Name) -> Result<Address> {
        let reference = take_ref(&planner.engine, &planner.session, &mut name).await?;
        if let Some((catalog, database)) = &self.defaults {
            // A permanent view means the same to every session.
            let sees_temporary = self.views.last().is_some_and(|view| view.catalog.is_temporary);
            if !(sees_temporary && name.0.len() == 1 && planner.session.has_temporary_table(name.last()).await?) {
                let missing_count = 3_usize.saturating_sub(name.0.len());
                name.0.splice(..0, [catalog.clone(), database.clone()].into_iter().take(missing_count));
            }
        }
        Ok(names::address(&planner.engine, &planner.session, &name).await?.at(reference))
    }

    pub(super) fn refuse_cycle(&self, next: &Address) -> Result<()> {
        let Some(start) = self.views.iter().position(|view| view.is_same_table(next)) else { return Ok(()) };
        let path: Vec<_> = self.views[start..].iter().chain([next]).map(ToString::to_string).collect();
        Err(Error::invalid(format!("a view cannot refer to itself: {}", path.join(" -> "))))
    }
}

impl Planner {
    /// The columns of each table that a new view's query names, in the order of their first mention.
    pub(crate) async fn source_columns(
        &mut self,
        query: &ast::Query,
        context: &NameContext,
    ) -> Result<Vec<Vec<String>>> {
        let references = table_references(query)?;
        let sources = self.bind_all(references.clone(), context).await?;
        Ok(references.iter().filter_map(|table| Some(sources.get(table)?.column_names().to_vec())).collect())
    }

    /// Boxed, since a view may name views.
    pub(super) fn bind_view<'a>(
        &'a mut self,
        address: Address,
        around: &'a NameContext,
    ) -> crate::ResultFuture<'a, Arc<BoundView>> {
        Box::pin(async move {
            if let Some((_, known)) = self.views.iter().find(|(known, _)| known.is_same_table(&address)) {
                return Ok(known.clone());
            }
            if around.views.len() >= MAX_DEPTH {
                return Err(Error::exhausted(format!("views are nested more than {MAX_DEPTH} deep")));
            }
            let (view, in_view) = (address.view().await?, |error: Error| error.context(format!("view {address}")));
            let sql = readable_query(&view).map_err(in_view)?.sql.clone();
            let query = self.run_blocking(move || boathouse_sql::parse_query(&sql)).await.map_err(in_view)?;
            // Another engine has its own name for the view's catalog.
            let catalogs = self.engine.catalogs.names().await?;
            let catalog = view.default_catalog.as_deref().and_then(|name| names::spelled(catalogs, name));
            let is_ours = view.queries.iter().any(|query| query.dialect == DIALECT);
            let catalog = catalog
                .or(view.default_catalog.clone().filter(|_| is_ours))
                .unwrap_or_else(|| address.catalog.name.clone());
            let mut context = NameContext::of_view(&address, &catalog, &view.default_database);
            context.views.splice(..0, around.views.iter().cloned());
            let references = table_references(&query)?;
            let mut sources = self.bind_level(references.clone(), &context).await.map_err(in_view)?;

            let property = |name| view.properties.get(name).filter(|_| is_ours);
            let query_columns = property(QUERY_COLUMNS).and_then(|names| serde_json::from_str(names).ok());
            let pins = property(SOURCE_COLUMNS).and_then(|names| serde_json::from_str::<Vec<Vec<String>>>(names).ok());
            for (reference, names) in references.into_iter().zip(pins.unwrap_or_default()) {
                if let Some(source) = sources.remove(&reference) {
                    sources.insert(reference, Source::Pinned(source.into(), names));
                }
            }
            let bound = Arc::new(BoundView {
                full_name: [&address.catalog.name, &address.name.database, &address.name.table]
                    .map(|part| fold(part))
                    .into(),
                query,
                sources,
                query_columns: query_columns.filter(|names: &Vec<String>| names.len() == view.fields.len()),
                columns: view.fields.into_iter().map(|field| field.name).collect(),
            });
            self.views.push((address.clone(), bound.clone()));
            Ok(bound)
        })
    }
}

/// The view's query in our dialect, or else in Spark's if it means the same here.
fn readable_query(view: &View) -> Result<&ViewQuery> {
    let of = |dialect: &str| view.queries.iter().find(|query| query.dialect == dialect);
    let refused =
        |cause: String| Err(Error::unsupported(format!("{cause}. Define it again here, with CREATE OR REPLACE VIEW.")));
    match (of(DIALECT), of("spark")) {
        (Some(ours), _) => Ok(ours),
        (None, Some(theirs)) => match boathouse_sql::spark_difference(&theirs.sql)? {
            Some(part) => refused(format!("it was written for Spark, where {part} can mean something else")),
            None => Ok(theirs),
        },
        (None, None) => refused(format!(
            "it was written for {}",
            view.queries.first().map_or("no SQL engine", |query| &query.dialect)
        )),
    }
}
