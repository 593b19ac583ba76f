//! A scan's filters, turned into tests on statistics.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use arrow::datatypes::{Schema, SchemaRef};
use boathouse_datafile::read::ColumnPath;
use boathouse_table::ScanFilter;
use datafusion::common::ScalarValue;
use datafusion::logical_expr::Operator;
use datafusion::physical_expr::expressions::{BinaryExpr, DynamicFilterPhysicalExpr, lit};
use datafusion::physical_expr::utils::{Guarantee, collect_columns, reassign_expr_columns};
use datafusion::physical_expr::{PhysicalExpr, conjunction, split_conjunction};
use datafusion::physical_expr_common::physical_expr::{is_volatile, snapshot_generation, snapshot_physical_expr};
use datafusion::physical_optimizer::pruning::{PruningPredicate, PruningPredicateBuilder};
use parking_lot::Mutex;

use super::Column;
use super::derived::{Derived, with_derived_columns};
use super::path_tests::for_statistics;

type Filter = Arc<dyn PhysicalExpr>;

/// Deeper chains of AND and OR are not used for pruning, which recurses through them.
const MAX_DEPTH: usize = 200;

/// Filters that all hold for every row that the query wants. Joins and top-N sorts tighten theirs as they run.
pub(super) struct Predicate {
    /// What each column of `schema` reads.
    paths: Arc<[ColumnPath]>,
    schema: SchemaRef,
    filters: Vec<Filter>,
    /// With the filters' generation that they were made for.
    tests: Mutex<Option<(u64, Arc<PruningTests>)>>,
}

/// A predicate at one moment.
#[derive(Default)]
pub(super) struct PruningTests {
    pub paths: Arc<[ColumnPath]>,
    /// The columns of `paths`, and then the `derived` ones.
    pub schema: Option<SchemaRef>,
    pub derived: Vec<Derived>,
    /// `None` if statistics cannot rule anything out.
    pub whole: Option<PruningPredicate>,
    /// The fields that `whole` looks at.
    pub field_ids: Vec<i32>,
    /// For pages, whose edges differ between columns: what is asked of one column alone.
    pub by_column: Vec<(usize, PruningPredicate)>,
    /// All the values that some columns can have.
    pub points: Vec<(usize, Vec<ScalarValue>)>,
    /// Those of them that are a table's own columns, by id.
    pub points_by_id: HashMap<i32, Vec<ScalarValue>>,
}

impl Predicate {
    pub fn new(columns: &[Column]) -> Self {
        let columns: Vec<_> = columns.iter().filter(|column| column.is_data()).cloned().collect();
        let paths = columns.iter().filter_map(Column::stored).collect();
        Self { schema: Column::schema(&columns), paths, filters: Vec::new(), tests: Mutex::default() }
    }

    pub fn schema(&self) -> &Schema {
        &self.schema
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
        Self { paths: self.paths.clone(), schema: self.schema.clone(), filters, tests: Mutex::default() }
    }

    pub fn filters(&self) -> &[Filter] {
        &self.filters
    }

    /// Those that joins and top-N sorts have handed down, if they can be tested on rows. They tell the two zeros apart,
    /// and match no array or struct that has a NULL inside.
    pub fn dynamic_filters(&self) -> impl Iterator<Item = &Filter> {
        let is_plain = |key: &&Filter| key.data_type(&self.schema).is_ok_and(|it| !it.is_floating() && !it.is_nested());
        let dynamic = self.filters.iter().filter(|filter| filter.is::<DynamicFilterPhysicalExpr>());
        dynamic.filter(move |filter| filter.children().iter().all(is_plain))
    }

    pub fn tests(&self) -> Arc<PruningTests> {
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

    fn compile(&self) -> PruningTests {
        let mut derived = Vec::new();
        let now = self.filters.iter().filter_map(|filter| snapshot_physical_expr(filter.clone()).ok());
        let sound =
            now.map(|filter| with_derived_columns(for_statistics(weaken(&filter, 0)), &self.schema, &mut derived));
        let whole = conjunction(sound.take(MAX_DEPTH));
        let columns = self.schema.fields().iter().cloned().chain(derived.iter().map(|it| it.field.clone().into()));
        let schema = Arc::new(Schema::new(columns.collect::<Vec<_>>()));
        let test = |filter| {
            let test = PruningPredicateBuilder::new().with_file_schema(schema.clone()).try_build(filter);
            test.ok().filter(|test| !test.always_true())
        };
        let columns_of = |filter: &Filter| -> BTreeSet<usize> {
            let source = |index: usize| {
                index.checked_sub(self.paths.len()).map_or(Some(index), |it| Some(derived.get(it)?.source))
            };
            collect_columns(filter).iter().filter_map(|column| source(column.index())).collect()
        };

        let mut parts: HashMap<usize, Vec<Filter>> = HashMap::new();
        for part in split_conjunction(&whole) {
            if let [column] = Vec::from_iter(columns_of(part))[..] {
                parts.entry(column).or_default().push(part.clone());
            }
        }
        let by_column =
            parts.into_iter().filter_map(|(column, parts)| Some((column, test(conjunction(parts))?))).collect();
        let field_ids = columns_of(&whole).into_iter().map(|column| self.paths[column].field().id).collect();
        let whole = test(whole);
        let points = whole.as_ref().map(|whole| self.points(whole)).unwrap_or_default();
        let with_paths = points.iter().map(|(column, values)| (&self.paths[*column], values));
        let own = with_paths.filter(|(path, _)| path.is_whole());
        let points_by_id = own.map(|(path, values)| (path.column().id, values.clone())).collect();
        let (paths, schema) = (self.paths.clone(), Some(schema.clone()));
        PruningTests { paths, schema, derived, whole, field_ids, by_column, points, points_by_id }
    }

    fn points(&self, test: &PruningPredicate) -> Vec<(usize, Vec<ScalarValue>)> {
        let listed = test.literal_guarantees().iter().filter(|known| known.guarantee == Guarantee::In);
        let points = listed.filter_map(|known| {
            let (index, column) = self.schema.column_with_name(&known.column.name)?;
            let values: Vec<_> = known.literals.iter().filter(|value| !value.is_null()).cloned().collect();
            // Zero and NaN have several encodings, which hash differently.
            let is_usable = !column.data_type().is_floating()
                && !column.data_type().is_nested()
                && values.iter().all(|value| value.data_type() == *column.data_type());
            is_usable.then_some((index, values))
        });
        points.collect()
    }
}

/// Replaces by TRUE each condition that is volatile, or lies too deep.
fn weaken(filter: &Filter, depth: usize) -> Filter {
    match filter.downcast_ref::<BinaryExpr>() {
        _ if depth > MAX_DEPTH => lit(true),
        Some(both) if matches!(both.op(), Operator::And | Operator::Or) => {
            Arc::new(BinaryExpr::new(weaken(both.left(), depth + 1), *both.op(), weaken(both.right(), depth + 1)))
        }
        _ if is_volatile(filter) => lit(true),
        _ => filter.clone(),
    }
}
