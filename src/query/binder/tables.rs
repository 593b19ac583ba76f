//! Finds the tables that a query names, so that the engine can load them before planning.

use std::ops::ControlFlow;

use boathouse_base::error::{Error, Result};
use boathouse_base::schema::fold;
use sqlparser::ast::{self, Visit, Visitor};

use super::TableReference;

/// The tables that `query` names, its CTEs aside.
pub fn table_references(query: &ast::Query) -> Result<Vec<TableReference>> {
    let mut finder = Finder::default();
    match query.visit(&mut finder) {
        ControlFlow::Continue(()) => Ok(finder.tables),
        ControlFlow::Break(error) => Err(error),
    }
}

pub(super) fn folded_parts(name: &ast::ObjectName) -> Result<Vec<String>> {
    let part = |part: &ast::ObjectNamePart| part.as_ident().map(|ident| fold(&ident.value));
    let parts = name.0.iter().map(part).collect::<Option<Vec<_>>>();
    parts.filter(|parts| parts.len() <= 3).ok_or_else(|| {
        Error::invalid(format!("{name} is no table name. Write table, database.table or catalog.database.table."))
    })
}

#[derive(Default)]
struct Finder {
    tables: Vec<TableReference>,
    /// One for each query being visited, the outermost first.
    levels: Vec<Level>,
}

struct Level {
    /// Each CTE's name, and the address of its query.
    ctes: Vec<(String, *const ast::Query)>,
    is_recursive: bool,
    /// How many of them have been visited to their end.
    finished: usize,
}

impl Level {
    fn defines(&self, name: &str) -> bool {
        self.ctes.iter().take(self.finished + usize::from(self.is_recursive)).any(|(cte, _)| cte == name)
    }
}

impl Visitor for Finder {
    type Break = Error;

    fn pre_visit_query(&mut self, query: &ast::Query) -> ControlFlow<Error> {
        let ctes = query.with.iter().flat_map(|with| &with.cte_tables);
        self.levels.push(Level {
            ctes: ctes.map(|cte| (fold(&cte.alias.name.value), std::ptr::from_ref(&*cte.query))).collect(),
            is_recursive: query.with.as_ref().is_some_and(|with| with.recursive),
            finished: 0,
        });
        ControlFlow::Continue(())
    }

    fn post_visit_query(&mut self, query: &ast::Query) -> ControlFlow<Error> {
        self.levels.pop();
        if let Some(level) = self.levels.last_mut()
            && level.ctes.get(level.finished).is_some_and(|(_, cte)| std::ptr::eq(*cte, query))
        {
            level.finished += 1;
        }
        ControlFlow::Continue(())
    }

    fn pre_visit_table_factor(&mut self, factor: &ast::TableFactor) -> ControlFlow<Error> {
        let ast::TableFactor::Table { name, args: None, version, .. } = factor else {
            return ControlFlow::Continue(());
        };
        let table = match folded_parts(name) {
            Ok(parts) => TableReference { parts, version: version.clone() },
            Err(error) => return ControlFlow::Break(error),
        };
        let is_cte = matches!(&table.parts[..], [name] if self.levels.iter().any(|level| level.defines(name)));
        if !is_cte && !self.tables.contains(&table) {
            self.tables.push(table);
        }
        ControlFlow::Continue(())
    }
}
