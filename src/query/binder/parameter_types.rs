//! The types to announce for placeholders, read off an analyzed plan.
//!
//! JDBC converts a value to the announced type before it sends it. So a placeholder is followed through VALUES, unions and
//! CTEs to the column that it is stored in or compared with, and that column counts for more than a constant beside it.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use arrow::datatypes::DataType;
use boathouse_base::error::Result;
use boathouse_scalar::is_widening;
use boathouse_variant::is_variant;
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion, TreeNodeVisitor};
use datafusion::common::{Column, DFSchema, ExprSchema, Result as DfResult};
use datafusion::logical_expr::expr::Placeholder;
use datafusion::logical_expr::{BinaryExpr, Expr, ExprSchemable, LogicalPlan, Operator};

use super::kernel::Kernel;
use super::parameters::{is_cast_as_written, placeholder_indexes};
use super::routines::Routine;
use crate::plan::assign::as_assignment;

/// A DOUBLE tells apart all decimals of this many digits.
const DOUBLE_DIGITS: u8 = f64::DIGITS as u8;
const ARITHMETIC: [Routine; 7] = [
    Routine::ADD,
    Routine::SUBTRACT,
    Routine::MULTIPLY,
    Routine::DIVIDE,
    Routine::MODULO,
    Routine::NEGATE,
    Routine::ARITHMETIC,
];

/// The placeholders that a value comes from, each with the type that it was last cast to.
type Sources = HashMap<usize, DataType>;
type SourcesByColumn = HashMap<Column, Sources>;

/// How much a use of a placeholder tells of its type.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum Weight {
    None,
    /// As in `coalesce(?, 0)` or `? * 100`, where a fraction may well be meant.
    BesideInteger,
    Cast,
    ComparedWithConstant,
    Column,
}

#[derive(Clone, Debug)]
pub struct ParameterType {
    /// `Null` where nothing tells.
    pub data_type: DataType,
    pub usage: ParameterUse,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ParameterUse {
    /// It is only stored in or compared with a column of its type.
    Column,
    /// The statement gives its type, as in `CAST(? AS BIGINT)` or `LIMIT ?`.
    Stated,
    /// Its type is that of the values beside it, which may be too narrow.
    Expression,
}

impl Default for ParameterType {
    fn default() -> Self {
        Self { data_type: DataType::Null, usage: ParameterUse::Expression }
    }
}

pub fn infer(plan: &LogicalPlan, count: usize) -> Result<Vec<ParameterType>> {
    let mut inference = Inference { types: vec![(Weight::None, DataType::Null); count], ..Default::default() };
    if count > 0 {
        plan.visit_with_subqueries(&mut inference)?;
    }
    let describe = |(index, (weight, data_type))| {
        let usage = match weight {
            _ if inference.stated.contains(&index) => ParameterUse::Stated,
            Weight::Column if !inference.operands.contains(&index) => ParameterUse::Column,
            _ => ParameterUse::Expression,
        };
        ParameterType { data_type, usage }
    };
    Ok(inference.types.into_iter().enumerate().map(describe).collect())
}

#[derive(Default)]
struct Inference {
    types: Vec<(Weight, DataType)>,
    operands: HashSet<usize>,
    stated: HashSet<usize>,
    /// For each plan whose parent is still to come, the sources of each of its columns.
    outputs: Vec<Vec<Sources>>,
    /// For each plan that was entered and not yet left, where its children start in `outputs`.
    marks: Vec<usize>,
}

impl<'n> TreeNodeVisitor<'n> for Inference {
    type Node = LogicalPlan;

    fn f_down(&mut self, _: &'n LogicalPlan) -> DfResult<TreeNodeRecursion> {
        self.marks.push(self.outputs.len());
        Ok(TreeNodeRecursion::Continue)
    }

    fn f_up(&mut self, plan: &'n LogicalPlan) -> DfResult<TreeNodeRecursion> {
        let children = self.outputs.split_off(self.marks.pop().unwrap_or_default());
        // Subqueries come before the inputs.
        let inputs = &children[children.len().saturating_sub(plan.inputs().len())..];
        let mut columns = SourcesByColumn::new();
        for (input, sources) in plan.inputs().into_iter().zip(inputs) {
            let carrying = input.schema().iter().zip(sources).filter(|(_, sources)| !sources.is_empty());
            columns.extend(carrying.map(|(field, sources)| (Column::from(field), sources.clone())));
        }
        // A join's condition sees both of its sides.
        let schema = match plan.inputs()[..] {
            [input] => input.schema(),
            _ => plan.schema(),
        };
        plan.apply_expressions(|root| {
            root.apply(|expr| self.observe(expr, &columns, schema).map(|()| TreeNodeRecursion::Continue))
        })?;
        if let LogicalPlan::Limit(limit) = plan {
            self.stated
                .extend(limit.skip.iter().chain(&limit.fetch).flat_map(|count| sources(count, &columns).into_keys()));
        }
        self.outputs.push(output_sources(plan, inputs, &columns));
        Ok(TreeNodeRecursion::Continue)
    }
}

impl Inference {
    fn observe(&mut self, expr: &Expr, columns: &SourcesByColumn, schema: &DFSchema) -> DfResult<()> {
        match (expr, as_assignment(expr)) {
            (Expr::ScalarFunction(call), Some(assignment)) => {
                let stored = call.func.return_type(&[DataType::Null])?;
                self.note(cast_sources(sources(assignment.value, columns), &stored), Weight::Column);
            }
            // Only a VARIANT column parses what it is sent. Elsewhere the client's own type counts.
            (Expr::Cast(cast), _) if !is_variant(cast.field.data_type()) => {
                self.note(sources(expr, columns), Weight::Cast);
            }
            (Expr::ScalarFunction(_), _) if Kernel::calls(expr, &[Routine::CAST]) => {
                self.note(sources(expr, columns), Weight::Cast);
            }
            (Expr::Placeholder(Placeholder { id, .. }), _) if is_cast_as_written(expr) => {
                self.stated.extend(placeholder_indexes(id));
            }
            (Expr::ScalarFunction(call), _) if Kernel::calls(expr, &ARITHMETIC) => {
                let direct = call.args.iter().filter(|arg| !Kernel::calls(arg, &ARITHMETIC));
                self.operands.extend(direct.flat_map(|arg| sources(arg, columns).into_keys()));
            }
            (Expr::BinaryExpr(BinaryExpr { left, op, right }), _) if is_comparison(*op) => {
                self.note_comparison(left, right, columns, schema);
            }
            (Expr::InList(test), _) => {
                test.list.iter().for_each(|item| self.note_comparison(&test.expr, item, columns, schema))
            }
            _ => {}
        }
        Ok(())
    }

    fn note_comparison(&mut self, left: &Expr, right: &Expr, columns: &SourcesByColumn, schema: &DFSchema) {
        for (side, other) in [(left, right), (right, left)] {
            let weight = if other.any_column_refs() { Weight::Column } else { Weight::ComparedWithConstant };
            let mut sources = sources(side, columns);
            if sources.is_empty() {
                continue;
            }
            // In `small IN (?, 5)` the constant has made a BIGINT of both sides.
            if let Some(own) = integer_type_before_cast(other, schema).filter(|_| weight == Weight::Column) {
                sources.values_mut().filter(|it| it.is_integer()).for_each(|it| it.clone_from(&own));
            }
            // In `small + 1 = ?` too, though that can be any BIGINT.
            if weight == Weight::Column && is_computed_from_small_integers(other, schema) {
                self.operands.extend(sources.keys());
            }
            self.note(sources, weight);
        }
    }

    fn note(&mut self, sources: Sources, weight: Weight) {
        for (index, data_type) in sources.into_iter().filter(|(_, data_type)| !data_type.is_null()) {
            let noted = match weight {
                Weight::Cast | Weight::ComparedWithConstant if data_type.is_integer() => {
                    (Weight::BesideInteger, data_type)
                }
                // Arithmetic on a DOUBLE would round.
                Weight::Cast => (weight, data_type),
                _ => (weight, with_any_scale(&data_type)),
            };
            // A parameter that meets columns of two integer types must hold the values of both.
            let widens = |known: &DataType| known.is_integer() && noted.1.is_integer() && is_widening(known, &noted.1);
            let yields =
                |known: &&mut (Weight, DataType)| known.0 < noted.0 || (noted.0 == Weight::Column && widens(&known.1));
            if let Some(known) = self.types.get_mut(index).filter(yields) {
                *known = noted;
            }
        }
    }
}

/// For a DECIMAL, JDBC takes only a `BigDecimal` of exactly that scale. For a DOUBLE it takes any.
fn with_any_scale(data_type: &DataType) -> DataType {
    match data_type {
        DataType::Decimal128(..=DOUBLE_DIGITS, _) => DataType::Float64,
        DataType::List(item) => {
            DataType::List(Arc::new(item.as_ref().clone().with_data_type(with_any_scale(item.data_type()))))
        }
        other => other.clone(),
    }
}

fn integer_type_before_cast(expr: &Expr, schema: &DFSchema) -> Option<DataType> {
    let Expr::Cast(cast) = expr else { return None };
    cast.expr.get_type(schema).ok().filter(DataType::is_integer)
}

fn is_computed_from_small_integers(expr: &Expr, schema: &DFSchema) -> bool {
    let is_small = |column| matches!(schema.data_type(column), Ok(DataType::Int8 | DataType::Int16 | DataType::Int32));
    expr.get_type(schema).is_ok_and(|it| it == DataType::Int64)
        && integer_type_before_cast(expr, schema).is_none()
        && expr.column_refs().into_iter().all(is_small)
}

fn is_comparison(op: Operator) -> bool {
    use Operator::{Eq, Gt, GtEq, IsDistinctFrom, IsNotDistinctFrom, Lt, LtEq, NotEq};
    matches!(op, Eq | NotEq | Lt | LtEq | Gt | GtEq | IsDistinctFrom | IsNotDistinctFrom)
}

fn output_sources(plan: &LogicalPlan, inputs: &[Vec<Sources>], columns: &SourcesByColumn) -> Vec<Sources> {
    let width = plan.schema().fields().len();
    match plan {
        LogicalPlan::Projection(projection) => projection.expr.iter().map(|expr| sources(expr, columns)).collect(),
        LogicalPlan::Aggregate(aggregate) => aggregate.group_expr.iter().map(|expr| sources(expr, columns)).collect(),
        LogicalPlan::Union(_) | LogicalPlan::SubqueryAlias(_) | LogicalPlan::RecursiveQuery(_) => {
            (0..width).map(|at| inputs.iter().filter_map(|input| input.get(at).cloned()).flatten().collect()).collect()
        }
        _ if columns.is_empty() => Vec::new(),
        _ => plan.schema().columns().iter().map(|column| columns.get(column).cloned().unwrap_or_default()).collect(),
    }
}

fn sources(expr: &Expr, columns: &SourcesByColumn) -> Sources {
    let of_all =
        |parts: &mut dyn Iterator<Item = &Expr>| parts.flat_map(|part| sources(part, columns)).collect::<Sources>();
    let integers = |mut sources: Sources| {
        sources.retain(|_, data_type| data_type.is_integer());
        sources
    };
    match expr {
        Expr::Placeholder(placeholder) => {
            placeholder_indexes(&placeholder.id).map(|index| (index, DataType::Null)).collect()
        }
        Expr::Column(column) => columns.get(column).cloned().unwrap_or_default(),
        Expr::Alias(alias) => sources(&alias.expr, columns),
        Expr::Cast(cast) => cast_sources(sources(&cast.expr, columns), cast.field.data_type()),
        Expr::Case(case) => {
            of_all(&mut case.when_then_expr.iter().map(|(_, then)| then).chain(&case.else_expr).map(AsRef::as_ref))
        }
        Expr::ScalarFunction(call) => match call.name() {
            "coalesce" | "greatest" | "least" => of_all(&mut call.args.iter()),
            _ if Kernel::calls(expr, &ARITHMETIC) => integers(of_all(&mut call.args.iter())),
            _ => match Kernel::of(expr).filter(|kernel| kernel.is_any(&[Routine::CAST])) {
                Some(cast) => cast_sources(integers(of_all(&mut call.args.iter())), cast.returns()),
                None => Sources::new(),
            },
        },
        _ => Sources::new(),
    }
}

/// Once a placeholder has a type, it takes another only from one number to the next. A decimal keeps its scale, unless
/// it ends up as a DOUBLE, which takes any.
fn cast_sources(mut sources: Sources, to: &DataType) -> Sources {
    let ends_as_double = with_any_scale(to).is_floating();
    sources.retain(|_, from| {
        let follows = from.is_null() || (from.is_integer() && to.is_numeric()) || (from.is_decimal() && ends_as_double);
        from.clone_from(to);
        follows
    });
    sources
}
