//! A scan's filters, turned into tests on statistics.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::datatypes::{DataType, SchemaRef};
use boathouse_base::schema::{Field, arrow_schema};
use boathouse_table::ScanFilter;
use datafusion::common::ScalarValue;
use datafusion::common::tree_node::TreeNode;
use datafusion::logical_expr::Operator;
use datafusion::physical_expr::expressions::{BinaryExpr, CastExpr, Column, NegativeExpr, TryCastExpr, lit};
use datafusion::physical_expr::utils::{Guarantee, collect_columns, reassign_expr_columns};
use datafusion::physical_expr::{PhysicalExpr, PhysicalExprSimplifier, conjunction, split_conjunction};
use datafusion::physical_expr_common::physical_expr::{snapshot_generation, snapshot_physical_expr};
use datafusion::physical_optimizer::pruning::{PruningPredicate, PruningPredicateBuilder};
use parking_lot::Mutex;

type Filter = Arc<dyn PhysicalExpr>;

/// Deeper chains of AND and OR are not used for pruning, which recurses through them.
const MAX_DEPTH: usize = 200;

/// Filters that all hold for every row that the query wants. Joins and top-N sorts tighten theirs as they run.
pub(super) struct Predicate {
    fields: Arc<[Field]>,
    schema: SchemaRef,
    filters: Vec<Filter>,
    /// With the filters' generation that they were made for.
    tests: Mutex<Option<(u64, Arc<Tests>)>>,
}

/// A predicate at one moment.
#[derive(Default)]
pub(super) struct Tests {
    pub fields: Arc<[Field]>,
    /// `None` if statistics cannot rule anything out.
    pub whole: Option<PruningPredicate>,
    /// The fields that `whole` looks at.
    pub field_ids: Vec<i32>,
    /// For pages, whose edges differ between columns: what is asked of one field alone, by its id.
    pub by_field: Vec<(i32, PruningPredicate)>,
    /// All the values that some fields can have, by id.
    pub points: HashMap<i32, Vec<ScalarValue>>,
}

impl Predicate {
    pub fn new(fields: Arc<[Field]>) -> Self {
        Self { schema: arrow_schema(&fields), fields, filters: Vec::new(), tests: Mutex::default() }
    }

    /// Columns are matched by name. A filter on a system column is left out.
    pub fn and(&self, more: impl IntoIterator<Item = Filter>) -> Self {
        let mut filters = self.filters.clone();
        for filter in more {
            for part in split_conjunction(&filter) {
                let part = reassign_expr_columns(part.clone(), &self.schema).ok();
                filters.extend(part.filter(|part| !filters.contains(part)));
            }
        }
        Self { fields: self.fields.clone(), schema: self.schema.clone(), filters, tests: Mutex::default() }
    }

    pub fn filters(&self) -> &[Filter] {
        &self.filters
    }

    pub fn tests(&self) -> Arc<Tests> {
        let generation = self.filters.iter().map(snapshot_generation).fold(0, u64::wrapping_add);
        let mut cached = self.tests.lock();
        match &*cached {
            Some((made_for, tests)) if *made_for == generation => tests.clone(),
            _ => cached.insert((generation, Arc::new(self.compile()))).1.clone(),
        }
    }

    /// What it rules out now, for a table to plan with.
    pub fn scan_filter(&self) -> ScanFilter {
        let tests = self.tests();
        if tests.whole.is_some() { ScanFilter::of_rows(tests) } else { ScanFilter::default() }
    }

    fn compile(&self) -> Tests {
        let simplifier = PhysicalExprSimplifier::new(&self.schema);
        let now = |filter: &Filter| simplifier.simplify(snapshot_physical_expr(filter.clone())?);
        let sound = self.filters.iter().filter_map(|filter| now(filter).ok()).map(|filter| self.weaken(&filter, 0));
        let whole = conjunction(sound.take(MAX_DEPTH));
        let test = |filter| {
            let test = PruningPredicateBuilder::new().with_file_schema(self.schema.clone()).try_build(filter);
            test.ok().filter(|test| !test.always_true())
        };

        let mut parts: HashMap<usize, Vec<Filter>> = HashMap::new();
        for part in split_conjunction(&whole) {
            if let [column] = &Vec::from_iter(collect_columns(part))[..] {
                parts.entry(column.index()).or_default().push(part.clone());
            }
        }
        let by_field = parts
            .into_iter()
            .filter_map(|(index, parts)| Some((self.fields.get(index)?.id, test(conjunction(parts))?)));
        let by_field = by_field.collect();
        let columns = collect_columns(&whole).into_iter();
        let field_ids = columns.filter_map(|column| Some(self.fields.get(column.index())?.id)).collect();
        let whole = test(whole);
        let points = whole.as_ref().map(|whole| self.points(whole)).unwrap_or_default();
        Tests { fields: self.fields.clone(), whole, field_ids, by_field, points }
    }

    fn points(&self, test: &PruningPredicate) -> HashMap<i32, Vec<ScalarValue>> {
        let listed = test.literal_guarantees().iter().filter(|known| known.guarantee == Guarantee::In);
        let points = listed.filter_map(|known| {
            let (index, column) = self.schema.column_with_name(&known.column.name)?;
            let values: Vec<_> = known.literals.iter().filter(|value| !value.is_null()).cloned().collect();
            // Zero and NaN have several encodings, which hash differently.
            let is_usable = !column.data_type().is_floating()
                && !column.data_type().is_nested()
                && values.iter().all(|value| value.data_type() == *column.data_type());
            is_usable.then(|| (self.fields[index].id, values))
        });
        points.collect()
    }

    /// Replaces by TRUE each condition that DataFusion would prune by wrongly.
    fn weaken(&self, filter: &Filter, depth: usize) -> Filter {
        match filter.downcast_ref::<BinaryExpr>() {
            _ if depth > MAX_DEPTH => lit(true),
            Some(both) if matches!(both.op(), Operator::And | Operator::Or) => Arc::new(BinaryExpr::new(
                self.weaken(both.left(), depth + 1),
                *both.op(),
                self.weaken(both.right(), depth + 1),
            )),
            _ if filter.exists(|node| Ok(self.misleads(node))).unwrap_or(true) => lit(true),
            _ => filter.clone(),
        }
    }

    /// DataFusion applies any cast to a column's bounds, also one to BOOLEAN or TIME that does not keep their order.
    fn misleads(&self, node: &Filter) -> bool {
        let reads_column = || node.exists(|inner| Ok(inner.is::<Column>())).unwrap_or(true);
        let keeps_order = |cast: &CastExpr| match (cast.expr().data_type(&self.schema), cast.cast_type()) {
            (Ok(DataType::Timestamp(_, from)), DataType::Timestamp(_, to)) => from.is_some() == to.is_some(),
            (Ok(DataType::Date32), DataType::Timestamp(..)) | (Ok(DataType::Timestamp(_, None)), DataType::Date32) => {
                true
            }
            (Ok(DataType::Timestamp(_, Some(zone))), DataType::Date32) => &*zone == boathouse_base::schema::UTC,
            (Ok(from), to) => (from.is_numeric() && to.is_numeric()) || (from.is_string() && to.is_string()),
            (Err(_), _) => false,
        };
        let is_unordered = node.downcast_ref::<CastExpr>().is_some_and(|cast| !keeps_order(cast));
        node.is_volatile_node()
            || ((is_unordered || node.is::<TryCastExpr>() || node.is::<NegativeExpr>()) && reads_column())
    }
}
