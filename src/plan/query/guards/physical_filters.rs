//! Keeps DataFusion from handing a scan a filter that would skip rows which are needed.
//!
//! Joins and sorts pass what they have learnt down to the scans, which then skip files. On the way down, DataFusion finds
//! a column by its name alone, and passes limits.

use std::fmt::{self, Formatter};
use std::sync::Arc;

use arrow::datatypes::Schema;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::common::{JoinType, NullEquality, internal_err};
use datafusion::config::ConfigOptions;
use datafusion::error::Result;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_plan::filter_pushdown::{ChildFilterDescription, FilterDescription, FilterPushdownPhase};
use datafusion::physical_plan::joins::HashJoinExec;
use datafusion::physical_plan::{DisplayAs, DisplayFormatType, ExecutionPlan, PlanProperties};
use foldhash::HashMap;

type Plan = Arc<dyn ExecutionPlan>;

/// Takes the place of the rule that it wraps.
#[derive(Debug)]
pub struct GatedFilters(pub Arc<dyn PhysicalOptimizerRule + Send + Sync>);

impl PhysicalOptimizerRule for GatedFilters {
    fn name(&self) -> &str {
        self.0.name()
    }

    fn schema_check(&self) -> bool {
        self.0.schema_check()
    }

    fn optimize(&self, plan: Plan, config: &ConfigOptions) -> Result<Plan> {
        let mut without_join_filters = None;
        let gated = plan.transform_up(|node| {
            // A join's filter lets no NULL through, though INTERSECT and EXCEPT match them.
            if node.downcast_ref().is_some_and(|join: &HashJoinExec| join.null_equality == NullEquality::NullEqualsNull)
            {
                without_join_filters
                    .get_or_insert_with(|| config.clone())
                    .optimizer
                    .enable_join_dynamic_filter_pushdown = false;
            }
            let open = open_columns(&node);
            if open.len() == node.schema().fields().len() && node.fetch().is_none() {
                return Ok(Transformed::no(node));
            }
            Ok(Transformed::yes(Arc::new(Gate { input: node, open }) as Plan))
        });
        let plan = self.0.optimize(gated?.data, without_join_filters.as_ref().unwrap_or(config))?;
        let ungated = plan.transform_up(|node| match node.downcast_ref::<Gate>() {
            Some(gate) => Ok(Transformed::yes(gate.input.clone())),
            None => Ok(Transformed::no(node)),
        });
        ungated.data()
    }
}

/// The columns of `node` whose names lead to them alone, in it and in its inputs.
fn open_columns(node: &Plan) -> Vec<usize> {
    if node.fetch().is_some() {
        return Vec::new();
    }
    let schema = node.schema();
    let inputs: Vec<_> = node.children().iter().map(|input| input.schema()).collect();
    let mut counts: HashMap<&str, usize> = HashMap::default();
    let mut count =
        |schema| Schema::fields(schema).iter().for_each(|field| *counts.entry(field.name()).or_default() += 1);
    let join = node.downcast_ref::<HashJoinExec>().map(HashJoinExec::join_type);
    match join {
        // These also hand a filter to the input that they do not output.
        Some(JoinType::LeftSemi | JoinType::LeftAnti | JoinType::RightSemi | JoinType::RightAnti) => {
            inputs.iter().for_each(|input| count(input));
        }
        _ => count(&schema),
    }
    let is_union =
        join.is_none() && inputs.len() > 1 && inputs.iter().all(|input| input.fields().len() == schema.fields().len());
    let is_open = |&index: &usize| {
        let name = schema.field(index).name();
        counts.get(name.as_str()) == Some(&1)
            && !(is_union && inputs.iter().any(|input| input.field(index).name() != name))
    };
    (0..schema.fields().len()).filter(is_open).collect()
}

/// Lets only filters on the `open` columns through. It stands in the plan only while they are pushed down.
#[derive(Debug)]
struct Gate {
    input: Plan,
    open: Vec<usize>,
}

impl DisplayAs for Gate {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl ExecutionPlan for Gate {
    fn name(&self) -> &str {
        "Gate"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        self.input.properties()
    }

    fn children(&self) -> Vec<&Plan> {
        vec![&self.input]
    }

    fn with_new_children(self: Arc<Self>, mut children: Vec<Plan>) -> Result<Plan> {
        let Some(input) = children.pop() else { return internal_err!("a gate needs an input") };
        Ok(Arc::new(Self { input, open: self.open.clone() }))
    }

    fn execute(&self, partition: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        self.input.execute(partition, context)
    }

    fn gather_filters_for_pushdown(
        &self,
        _: FilterPushdownPhase,
        filters: Vec<Arc<dyn PhysicalExpr>>,
        _: &ConfigOptions,
    ) -> Result<FilterDescription> {
        let passed = match self.open.as_slice() {
            [] => ChildFilterDescription::all_unsupported(&filters),
            open => ChildFilterDescription::from_child_with_allowed_indices(
                &filters,
                open.iter().copied().collect(),
                &self.input,
            )?,
        };
        Ok(FilterDescription::new().with_child(passed))
    }
}
