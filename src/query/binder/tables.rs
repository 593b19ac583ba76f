//! Finds the tables that a query names, so that the engine can load them before planning.

use std::ops::ControlFlow;

use boathouse_base::error::{Error, Result};
use boathouse_base::schema::fold;
use sqlparser::ast::{self, Visit, Visitor};

use super::TableReference;
use super::functions::{arguments, function_name};

const TABLE_CHANGES: &str = "table_changes";
const FILE_READERS: [&str; 3] = ["read_csv", "read_json", "read_parquet"];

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
    // A fourth part is a branch or a tag.
    parts.filter(|parts| parts.len() <= 4).ok_or_else(|| {
        Error::invalid(format!("{name} is no table name. Write table, database.table or catalog.database.table."))
    })
}

/// For a function in FROM whose rows the engine supplies.
pub(super) fn call_reference(name: &ast::ObjectName, args: &[ast::FunctionArg]) -> Result<Option<TableReference>> {
    match function_name(name) {
        name if name == TABLE_CHANGES => changes_reference(args.to_vec()).map(Some),
        name if FILE_READERS.contains(&name.as_str()) => {
            Ok(Some(TableReference { file_arguments: Some(args.to_vec()), ..TableReference::named(vec![name], None) }))
        }
        _ => Ok(None),
    }
}

fn changes_reference(args: Vec<ast::FunctionArg>) -> Result<TableReference> {
    let mut args = arguments(TABLE_CHANGES, args)?.into_iter();
    let (
        Some(ast::Expr::Value(ast::ValueWithSpan { value: ast::Value::SingleQuotedString(name), .. })),
        Some(from),
        to,
        None,
    ) = (args.next(), args.next(), args.next(), args.next())
    else {
        return Err(Error::invalid(
            "table_changes takes a table's name as a string, the snapshot after which to start, and perhaps the last \
             one to read: table_changes('db.t', 12, 15)",
        ));
    };
    let parts = boathouse_sql::parse_name(&name)?.0.iter().map(|part| fold(part)).collect();
    Ok(TableReference { changes: Some((from, to)), ..TableReference::named(parts, None) })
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
        let table = match factor {
            ast::TableFactor::Table { name, args: None, version, .. } => {
                folded_parts(name).map(|parts| Some(TableReference::named(parts, version.clone())))
            }
            ast::TableFactor::Table { name, args: Some(args), .. } => call_reference(name, &args.args),
            _ => return ControlFlow::Continue(()),
        };
        let table = match table {
            Ok(Some(table)) => table,
            Ok(None) => return ControlFlow::Continue(()),
            Err(error) => return ControlFlow::Break(error),
        };
        let is_cte = table.bare_name().is_some_and(|name| self.levels.iter().any(|level| level.defines(name)));
        if !is_cte && !self.tables.contains(&table) {
            self.tables.push(table);
        }
        ControlFlow::Continue(())
    }
}
