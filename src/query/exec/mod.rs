//! The scan and the sink, which both formats share, and the operators that keep a plan within the memory limit.

mod bounded;
mod changes;
pub mod functions;
mod range_join;
mod scan;
mod shared;
mod sink;
mod sort;
mod unordered;

pub use self::bounded::{Bounds, Demand, RowWidths, SET_FUNCTIONS, has_filter};
pub use self::changes::TableChanges;
pub use self::range_join::RangeJoinExec;
pub use self::scan::{
    Column, ColumnCache, FILE_COLUMN, FullWidthScans, POSITION_COLUMN, PathColumn, Scan, ScanParts, Share,
    SystemColumns, TableSource,
};
pub use self::shared::{Shared, SharedPlanner};
pub use self::sink::{Action, Part, Rewrite, SinkInput, SortKey, Writing, Written, live_rows, rewrite, tagged_schema};
pub use self::unordered::UnorderedExec;

pub(crate) type Plan = std::sync::Arc<dyn datafusion::physical_plan::ExecutionPlan>;
