//! A projection whose expressions the optimizer does not see. It runs as an ordinary one.

use std::cmp::Ordering;
use std::fmt::{self, Formatter};
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::catalog::Session;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{Column, DFSchema, DFSchemaRef, Result, internal_datafusion_err};
use datafusion::logical_expr::physical_planning_context::PhysicalPlanningContext;
use datafusion::logical_expr::{
    Expr, ExprSchemable, Extension, LogicalPlan, UserDefinedLogicalNode, UserDefinedLogicalNodeCore,
};
use datafusion::optimizer::analyzer::type_coercion::TypeCoercionRewriter;
use datafusion::physical_expr::expressions::Column as PhysicalColumn;
use datafusion::physical_plan::projection::ProjectionExec;
use datafusion::physical_planner::{ExtensionPlanner, PhysicalPlanner};
use foldhash::HashSet;

use super::ColumnIndex;
use crate::exec::Plan;

#[derive(Debug, PartialEq, Eq)]
pub struct WideProjection {
    input: LogicalPlan,
    /// Shared, since each rule copies the node.
    outputs: Arc<Outputs>,
}

#[derive(Debug, PartialEq, Eq)]
struct Outputs {
    exprs: Vec<Expr>,
    schema: DFSchemaRef,
    /// The names of the input's columns that they read.
    read: HashSet<String>,
}

impl WideProjection {
    /// `input` is analyzed, and the expressions get their coercions here.
    pub fn over(input: LogicalPlan, outputs: Vec<(Expr, Column)>, read: HashSet<String>) -> Result<LogicalPlan> {
        let (columns, mut exprs, mut fields) = (ColumnIndex::new(input.schema()), Vec::new(), Vec::new());
        for (expr, Column { relation, name, .. }) in outputs {
            let (schema, _) = columns.narrowed(&expr)?;
            let expr = expr.rewrite(&mut TypeCoercionRewriter::new(&schema))?.data;
            fields.push((relation, Arc::new(Arc::unwrap_or_clone(expr.to_field(&schema)?.1).with_name(name))));
            exprs.push(expr);
        }
        let schema = Arc::new(DFSchema::new_with_metadata(fields, input.schema().metadata().clone())?);
        let node = Arc::new(Self { input, outputs: Arc::new(Outputs { exprs, schema, read }) });
        Ok(LogicalPlan::Extension(Extension { node }))
    }
}

impl Hash for WideProjection {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.input.hash(state);
    }
}

impl PartialOrd for WideProjection {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        (self == other).then_some(Ordering::Equal)
    }
}

impl UserDefinedLogicalNodeCore for WideProjection {
    fn name(&self) -> &str {
        "WideProjection"
    }

    fn inputs(&self) -> Vec<&LogicalPlan> {
        vec![&self.input]
    }

    fn schema(&self) -> &DFSchemaRef {
        &self.outputs.schema
    }

    fn expressions(&self) -> Vec<Expr> {
        Vec::new()
    }

    fn fmt_for_explain(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "Projection: {}", Vec::from_iter(self.outputs.exprs.iter().map(Expr::to_string)).join(", "))
    }

    fn with_exprs_and_inputs(&self, _: Vec<Expr>, mut inputs: Vec<LogicalPlan>) -> Result<Self> {
        let input = inputs.pop().ok_or_else(|| internal_datafusion_err!("a projection needs an input"))?;
        Ok(Self { input, outputs: self.outputs.clone() })
    }

    fn necessary_children_exprs(&self, _: &[usize]) -> Option<Vec<Vec<usize>>> {
        let fields = self.input.schema().fields();
        Some(vec![(0..fields.len()).filter(|at| self.outputs.read.contains(fields[*at].name())).collect()])
    }
}

pub struct WidePlanner;

#[async_trait]
impl ExtensionPlanner for WidePlanner {
    async fn plan_extension(
        &self,
        planner: &dyn PhysicalPlanner,
        node: &dyn UserDefinedLogicalNode,
        _: &[&LogicalPlan],
        inputs: &[Plan],
        session: &dyn Session,
        context: &PhysicalPlanningContext,
    ) -> Result<Option<Plan>> {
        let (Some(wide), [input]) = (node.as_any().downcast_ref::<WideProjection>(), inputs) else { return Ok(None) };
        let (columns, mut exprs) = (ColumnIndex::new(wide.input.schema()), Vec::new());
        for (expr, field) in wide.outputs.exprs.iter().zip(wide.outputs.schema.fields()) {
            let (schema, positions) = columns.narrowed(expr)?;
            let renumbered = planner.create_physical_expr(expr, &schema, session, context)?.transform_up(|part| {
                Ok(match part.downcast_ref::<PhysicalColumn>() {
                    Some(column) => {
                        let position = positions[column.index()];
                        Transformed::yes(Arc::new(PhysicalColumn::new(column.name(), position)) as _)
                    }
                    None => Transformed::no(part),
                })
            });
            exprs.push((renumbered?.data, field.name().clone()));
        }
        Ok(Some(Arc::new(ProjectionExec::try_new(exprs, input.clone())?)))
    }
}
