//! The join of a MERGE, and its clauses as branches.

use std::collections::HashSet;
use std::ops::ControlFlow;

use boathouse_base::error::{Error, Result};
use boathouse_base::schema::{Field, Type, find_field, fold};
use boathouse_sql::{Matching, MergeAction, MergeClause, SetColumn, synthesize};
use sqlparser::ast::{
    self, BinaryOperator, Expr, Join, JoinConstraint, JoinOperator, SelectItem, TableFactor, TableWithJoins, Value,
    VisitMut, VisitorMut,
};

use super::row_changes::{BranchPlanner, When};
use crate::binder::unit_argument;
use crate::exec::POSITION_COLUMN;

/// True for each source row, so NULL where the outer join found none.
const PRESENT_COLUMN: &str = "$present";

pub(super) fn lower(
    planner: &mut BranchPlanner<'_>,
    source: &TableFactor,
    on: &Expr,
    clauses: &[MergeClause],
) -> Result<TableWithJoins> {
    let (mut source, source_alias) = named(source.clone())?;
    let (fields, target_alias) = (planner.target.fields(), planner.alias.clone());
    if fold(&source_alias) == fold(&target_alias) {
        return Err(Error::invalid(format!(
            "MERGE calls both its tables '{target_alias}'. Give one of them an alias."
        )));
    }
    let has = |kind| clauses.iter().any(|clause| clause.when == kind);
    let (keeps_source, keeps_target) = (has(Matching::NotMatched), has(Matching::NotMatchedBySource));
    let position = || Box::new(synthesize::column(&target_alias, POSITION_COLUMN));
    let present = || Box::new(synthesize::column(&source_alias, PRESENT_COLUMN));
    let whole_source = || fields.iter().map(|field| synthesize::column(&source_alias, &field.name)).collect();
    let names: HashSet<_> = fields.iter().map(|field| fold(&field.name)).collect();

    for MergeClause { when, condition, action } in clauses {
        let (row_is, only_side, absent) = match when {
            Matching::Matched if keeps_target => {
                let (left, right) = (Box::new(Expr::IsNotNull(position())), Box::new(Expr::IsNotNull(present())));
                (Expr::BinaryOp { left, op: BinaryOperator::And, right }, None, None)
            }
            Matching::Matched => (Expr::IsNotNull(position()), None, None),
            Matching::NotMatched => {
                (Expr::IsNull(position()), Some(&source_alias), Some((target_alias.clone(), "WHEN NOT MATCHED")))
            }
            Matching::NotMatchedBySource => {
                let absent = (source_alias.clone(), "WHEN NOT MATCHED BY SOURCE");
                (Expr::IsNull(present()), Some(&target_alias), Some(absent))
            }
        };
        let scoped = |expr: &Expr| only_side.map_or_else(|| expr.clone(), |side| qualified(expr, &names, side));
        let when = When { row_is, condition: condition.as_ref().map(scoped), absent };
        match action {
            MergeAction::Delete => planner.delete(Some(when)),
            MergeAction::Update(set) => {
                let scope = |set: &SetColumn| SetColumn { column: set.column.clone(), value: scoped(&set.value) };
                planner.update(Some(when), &set.iter().map(scope).collect::<Vec<_>>())?;
            }
            MergeAction::UpdateAll => planner.update_all(when, whole_source())?,
            MergeAction::Insert { columns, values } => {
                planner.insert(when, columns, values.iter().map(scoped).collect())?
            }
            MergeAction::InsertAll => planner.insert(when, &[], whole_source())?,
        }
    }

    planner.check_inserted_keys(on);
    let mut on = on.clone();
    if planner.target.settings.pad_chars {
        ignore_padding(&mut on, fields, &target_alias);
    }
    if keeps_target {
        source = marked(source, &source_alias);
    }
    let join = match (keeps_source, keeps_target) {
        (false, false) => JoinOperator::Inner,
        (true, false) => JoinOperator::LeftOuter,
        (false, true) => JoinOperator::RightOuter,
        (true, true) => JoinOperator::FullOuter,
    };
    // The source comes first because a hash join builds on its left side, and the source is usually the smaller.
    let target = Join { relation: planner.relation(), global: false, join_operator: join(JoinConstraint::On(on)) };
    Ok(TableWithJoins { relation: source, joins: vec![target] })
}

fn named(mut source: TableFactor) -> Result<(TableFactor, String)> {
    let name = match &mut source {
        TableFactor::Table { alias: Some(alias), .. } => Some(alias.name.value.clone()),
        TableFactor::Table { name, .. } => {
            name.0.last().and_then(|part| part.as_ident()).map(|name| name.value.clone())
        }
        TableFactor::Derived { alias, .. } => {
            Some(alias.get_or_insert_with(|| synthesize::alias("$source")).name.value.clone())
        }
        _ => None,
    };
    let name = name.ok_or_else(|| Error::unsupported("the source of a MERGE must be a table or a (SELECT …)"))?;
    Ok((source, name))
}

fn marked(source: TableFactor, alias: &str) -> TableFactor {
    let marker =
        SelectItem::ExprWithAlias { expr: Expr::value(Value::Boolean(true)), alias: synthesize::name(PRESENT_COLUMN) };
    let select = synthesize::select(
        vec![SelectItem::Wildcard(Default::default()), marker],
        vec![synthesize::unjoined(source)],
        None,
    );
    let subquery = Box::new(synthesize::query(select));
    TableFactor::Derived { lateral: false, subquery, alias: Some(synthesize::alias(alias)), sample: None }
}

/// Where only one side has a row, a name that both sides have means that side's.
fn qualified(expr: &Expr, target_names: &HashSet<String>, side: &str) -> Expr {
    let mut expr = expr.clone();
    outside_subqueries(&mut expr, |expr| {
        if let Expr::Identifier(name) = expr
            && target_names.contains(&fold(&name.value))
            && !super::defaults::is_default(&Expr::Identifier(name.clone()))
        {
            *expr = synthesize::column(side, &name.value);
        }
    });
    expr
}

/// Makes `=` on a target CHAR column ignore trailing spaces. Otherwise a short source key would never match, and its
/// padded insert would overwrite or double the stored row.
fn ignore_padding(on: &mut Expr, fields: &[Field], target_alias: &str) {
    let is_char = |mut expr: &Expr| {
        while let Expr::Nested(inner) = expr {
            expr = inner;
        }
        let path = match expr {
            Expr::Identifier(column) => std::slice::from_ref(column),
            Expr::CompoundIdentifier(parts) => match parts.split_first() {
                Some((table, path)) if fold(&table.value) == fold(target_alias) => path,
                _ => return false,
            },
            _ => return false,
        };
        matches!(type_at(fields, path), Some(Type::Char(_)))
    };
    outside_subqueries(on, |expr| {
        let (Expr::BinaryOp { left, op: BinaryOperator::Eq | BinaryOperator::Spaceship, right }
        | Expr::IsNotDistinctFrom(left, right)) = expr
        else {
            return;
        };
        if is_char(left) || is_char(right) {
            for side in [left, right] {
                let (kind, data_type) = (ast::CastKind::Cast, ast::DataType::String(None));
                let text = Expr::Cast { kind, expr: side.clone(), data_type, array: false, format: None };
                **side = synthesize::call("rtrim", vec![text, synthesize::text(" ")]);
            }
        }
    });
}

fn type_at<'a>(fields: &'a [Field], path: &[ast::Ident]) -> Option<&'a Type> {
    let (name, rest) = path.split_first()?;
    match &fields[find_field(fields, &name.value)?].data_type {
        found if rest.is_empty() => Some(found),
        Type::Struct(inner) => type_at(inner, rest),
        _ => None,
    }
}

/// A subquery has names of its own, so it is left alone. So are the words that name no column: a field after a dot, a
/// lambda's parameter, and the unit in `dateadd(day, 1, t)`.
fn outside_subqueries(expr: &mut Expr, rewrite: impl FnMut(&mut Expr)) {
    struct Rewriter<F> {
        depth: usize,
        words: Vec<*const Expr>,
        /// Of the lambdas around the expression, folded.
        parameters: Vec<String>,
        rewrite: F,
    }

    impl<F: FnMut(&mut Expr)> VisitorMut for Rewriter<F> {
        type Break = ();

        fn pre_visit_query(&mut self, _: &mut ast::Query) -> ControlFlow<()> {
            self.depth += 1;
            ControlFlow::Continue(())
        }

        fn post_visit_query(&mut self, _: &mut ast::Query) -> ControlFlow<()> {
            self.depth -= 1;
            ControlFlow::Continue(())
        }

        fn pre_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<()> {
            match expr {
                Expr::CompoundFieldAccess { access_chain, .. } => {
                    self.words.extend(access_chain.iter().filter_map(|access| match access {
                        ast::AccessExpr::Dot(name) => Some(std::ptr::from_ref(name)),
                        ast::AccessExpr::Subscript(_) => None,
                    }));
                }
                Expr::Function(call) => self.words.extend(unit_argument(call).map(std::ptr::from_ref)),
                Expr::Lambda(lambda) => self.parameters.extend(lambda.params.iter().map(|it| fold(&it.name.value))),
                _ => {}
            }
            ControlFlow::Continue(())
        }

        fn post_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<()> {
            if let Expr::Lambda(lambda) = expr {
                self.parameters.truncate(self.parameters.len() - lambda.params.len());
            }
            let is_parameter = matches!(expr, Expr::Identifier(name) if self.parameters.contains(&fold(&name.value)));
            if self.depth == 0 && !is_parameter && !self.words.contains(&std::ptr::from_ref(expr)) {
                (self.rewrite)(expr);
            }
            ControlFlow::Continue(())
        }
    }

    let _ = expr.visit(&mut Rewriter { depth: 0, words: Vec::new(), parameters: Vec::new(), rewrite });
}
