//! The scan and the sink, which both formats share, and the operators that keep a plan within the memory limit.

mod bounded;
mod changes;
pub(crate) mod functions;
mod many_windows;
mod range_join;
mod scan;
mod shared;
mod sink;
mod sort;
mod unordered;

pub(crate) use self::bounded::SET_FUNCTIONS;
pub use self::bounded::{Bounds, Demand, Restart, RowWidths, for_sending, has_filter};
pub use self::changes::TableChanges;
pub use self::many_windows::{ManyWindowsExec, window_functions};
pub use self::range_join::RangeJoinExec;
pub use self::scan::{
    Column, ColumnCache, FullWidthScans, PathColumn, Scan, ScanParts, Share, SystemColumns, TableSource,
};
pub(crate) use self::scan::{FILE_COLUMN, POSITION_COLUMN};
pub(crate) use self::shared::{Shared, SharedPlanner};
pub(crate) use self::sink::Action;
pub use self::sink::{Part, Rewrite, SinkInput, SortKey, Writing, Written, live_rows, rewrite, tagged_schema};
pub use self::unordered::UnorderedExec;

pub(crate) type Plan = std::sync::Arc<dyn datafusion::physical_plan::ExecutionPlan>;
