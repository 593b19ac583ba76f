//! Builds syntax trees. Statements are lowered as trees, never as text, so a user's text cannot become SQL.

use sqlparser::ast::helpers::attached_token::AttachedToken;
use sqlparser::ast::{
    Expr, Function, FunctionArg, FunctionArgExpr, FunctionArgumentList, FunctionArguments, GroupByExpr, Ident,
    ObjectName, Query, Select, SelectFlavor, SelectItem, SetExpr, TableAlias, TableFactor, TableWithJoins, Value,
};

pub fn name(text: &str) -> Ident {
    Ident::with_quote('"', text)
}

pub fn column(table: &str, column: &str) -> Expr {
    Expr::CompoundIdentifier(vec![name(table), name(column)])
}

pub fn call(function: &str, arguments: Vec<Expr>) -> Expr {
    let args = arguments.into_iter().map(|argument| FunctionArg::Unnamed(FunctionArgExpr::Expr(argument))).collect();
    Expr::Function(Function {
        name: ObjectName::from(vec![Ident::new(function)]),
        uses_odbc_syntax: false,
        parameters: FunctionArguments::None,
        args: FunctionArguments::List(FunctionArgumentList { duplicate_treatment: None, args, clauses: Vec::new() }),
        filter: None,
        null_treatment: None,
        over: None,
        within_group: Vec::new(),
    })
}

pub fn alias(text: &str) -> TableAlias {
    TableAlias { explicit: true, name: name(text), columns: Vec::new(), at: None }
}

pub fn table(table: &str, known_as: Option<&str>) -> TableFactor {
    TableFactor::Table {
        name: ObjectName::from(vec![name(table)]),
        alias: known_as.map(alias),
        args: None,
        with_hints: Vec::new(),
        version: None,
        with_ordinality: false,
        partitions: Vec::new(),
        json_path: None,
        sample: None,
        index_hints: Vec::new(),
    }
}

/// `SELECT * FROM source`
pub fn select_all(source: &crate::Name) -> Query {
    let mut relation = table("", None);
    if let TableFactor::Table { name: whole, .. } = &mut relation {
        *whole = source.0.iter().map(|part| name(part)).collect::<Vec<_>>().into();
    }
    query(select(vec![SelectItem::Wildcard(Default::default())], vec![unjoined(relation)], None))
}

/// `(SELECT count(1) FROM source)`
pub fn row_count(source: &crate::Name) -> Expr {
    let mut query = select_all(source);
    if let SetExpr::Select(select) = &mut *query.body {
        select.projection = numbered([call("count", vec![number(1)])]);
    }
    Expr::Subquery(query.into())
}

pub fn text(value: &str) -> Expr {
    Expr::value(Value::SingleQuotedString(value.into()))
}

pub fn number(value: usize) -> Expr {
    Expr::value(Value::Number(value.to_string(), false))
}

pub fn unjoined(relation: TableFactor) -> TableWithJoins {
    TableWithJoins { relation, joins: Vec::new() }
}

/// Names the expressions `$v0`, `$v1` and so on, since the same one may come twice.
pub fn numbered(exprs: impl IntoIterator<Item = Expr>) -> Vec<SelectItem> {
    let item = |(index, expr)| SelectItem::ExprWithAlias { expr, alias: name(&format!("$v{index}")) };
    exprs.into_iter().enumerate().map(item).collect()
}

pub fn select(projection: Vec<SelectItem>, from: Vec<TableWithJoins>, selection: Option<Expr>) -> SetExpr {
    SetExpr::Select(Box::new(Select {
        select_token: AttachedToken::empty(),
        optimizer_hints: Vec::new(),
        distinct: None,
        select_modifiers: None,
        top: None,
        top_before_distinct: false,
        projection,
        exclude: None,
        into: None,
        from,
        lateral_views: Vec::new(),
        prewhere: None,
        selection,
        connect_by: Vec::new(),
        group_by: GroupByExpr::Expressions(Vec::new(), Vec::new()),
        cluster_by: Vec::new(),
        distribute_by: Vec::new(),
        sort_by: Vec::new(),
        having: None,
        named_window: Vec::new(),
        qualify: None,
        window_before_qualify: false,
        value_table_mode: None,
        flavor: SelectFlavor::Standard,
    }))
}

pub fn query(body: SetExpr) -> Query {
    Query {
        with: None,
        body: Box::new(body),
        order_by: None,
        limit_clause: None,
        fetch: None,
        locks: Vec::new(),
        for_clause: None,
        settings: None,
        format_clause: None,
        pipe_operators: Vec::new(),
    }
}
