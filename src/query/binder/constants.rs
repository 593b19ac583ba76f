//! Evaluates the parts of an expression that read no row.

use std::sync::{Arc, LazyLock};

use arrow::datatypes::Schema;
use boathouse_base::error::{Error, Result};
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::{DFSchema, ScalarValue};
use datafusion::logical_expr::execution_props::ExecutionProps;
use datafusion::logical_expr::{ColumnarValue, Expr, Volatility};
use datafusion::physical_expr::{PhysicalExpr, create_physical_expr};

use super::context::{Typed, contains};
use super::kernel::implicit_target;
use crate::arrays::batch_of;

/// The value of a node whose operands are all literals. `None` for any other.
pub fn value_of(node: &Expr) -> Option<Result<ScalarValue>> {
    let is_evaluable = match node {
        // A literal would not carry the metadata.
        Expr::ScalarFunction(call) if call.name() == "with_metadata" => false,
        Expr::ScalarFunction(call) => call.func.signature().volatility == Volatility::Immutable,
        Expr::BinaryExpr(_) | Expr::Not(_) | Expr::Cast(_) | Expr::Case(_) | Expr::InList(_) | Expr::Like(_) => true,
        Expr::IsNull(_) | Expr::IsNotNull(_) | Expr::IsTrue(_) | Expr::IsNotTrue(_) => true,
        Expr::IsFalse(_) | Expr::IsNotFalse(_) => true,
        _ => false,
    };
    let look = |operand: &Expr| match operand {
        Expr::Literal(..) => Ok(TreeNodeRecursion::Continue),
        _ => Ok(TreeNodeRecursion::Stop),
    };
    (is_evaluable && matches!(node.apply_children(look), Ok(TreeNodeRecursion::Continue))).then(|| evaluate(node))
}

/// For evaluating an expression apart from any plan.
pub fn compile(expr: &Expr, schema: &DFSchema) -> Result<Arc<dyn PhysicalExpr>> {
    static PROPERTIES: LazyLock<ExecutionProps> = LazyLock::new(|| {
        let mut properties = ExecutionProps::new();
        properties.config_options = Some(Arc::default());
        properties
    });
    Ok(create_physical_expr(expr, schema, &PROPERTIES, &Default::default())?)
}

fn evaluate(node: &Expr) -> Result<ScalarValue> {
    let row = batch_of(&Arc::new(Schema::empty()), Vec::new(), 1)?;
    match compile(node, &DFSchema::empty())?.evaluate(&row)? {
        ColumnarValue::Scalar(value) => Ok(value),
        ColumnarValue::Array(values) => Ok(ScalarValue::try_from_array(&values, 0)?),
    }
}

impl Typed {
    /// A literal, if this is a constant that can be evaluated. Otherwise it stays as it is.
    pub fn folded(self) -> Self {
        if self.expr.as_literal().is_some() { self } else { self.literal_or_error().ok().flatten().unwrap_or(self) }
    }

    /// For a place that takes only a constant. A parameter stays one until it is bound.
    pub fn constant(self, place: &str) -> Result<Self> {
        match self.literal_or_error()? {
            Some(literal) => Ok(literal),
            None if contains(&self.expr, |part| matches!(part, Expr::Placeholder(_))) => Ok(self),
            None => Err(Error::unsupported(format!("{place} must be a constant"))),
        }
    }

    fn literal_or_error(&self) -> Result<Option<Self>> {
        // The lineage rule has yet to see an implicit cast.
        let must_stay = |part: &Expr| matches!(part, Expr::Column(_)) || implicit_target(part).is_some();
        if contains(&self.expr, must_stay) {
            return Ok(None);
        }
        let folded = self.expr.clone().transform_up(|node| match value_of(&node) {
            Some(value) => Ok(Transformed::yes(Expr::Literal(value?, None))),
            None => Ok(Transformed::no(node)),
        })?;
        Ok(folded.data.as_literal().is_some().then(|| Self::new(folded.data, self.data_type.clone())))
    }
}
