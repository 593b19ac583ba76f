//! The splits that a table has planned for a scan, with what the optimizer needs to know of them.

use std::sync::Arc;

use boathouse_base::error::Result;
use boathouse_table::{PlanCounts, Read, ScanFilter, ScanRequest, SplitList, StatsRequest, TableRef};
use futures::TryStreamExt;

use super::Column;
use super::shares::SplitSize;
use super::statistics::{Estimate, live_row_count};

pub(super) struct PlannedScan {
    pub read: Read,
    pub sizes: Vec<SplitSize>,
    pub counts: PlanCounts,
    pub estimate: Estimate,
}

impl PlannedScan {
    /// With a `limit`, planning stops once the splits are sure to hold that many rows.
    pub async fn new(table: &TableRef, request: ScanRequest, columns: &[Column], limit: Option<u64>) -> Result<Self> {
        let stats = StatsRequest::Only(
            columns
                .iter()
                .filter(|column| column.is_data())
                .filter_map(Column::stored)
                .map(|path| path.field().id)
                .collect(),
        );
        let mut plan = table.plan(&ScanRequest { stats, ..request.clone() }).await?;
        let (mut list, mut sizes, mut estimate) = (SplitList::default(), Vec::new(), Estimate::new(columns));
        let mut rows_wanted = limit;
        while rows_wanted != Some(0)
            && let Some(mut splits) = plan.splits.try_next().await?
        {
            if let Some(wanted) = &mut rows_wanted {
                splits.retain(|split| {
                    std::mem::replace(wanted, wanted.saturating_sub(live_row_count(split).unwrap_or(0))) > 0
                });
            }
            splits.iter().for_each(|split| estimate.add(split));
            sizes.extend(splits.iter().map(SplitSize::of));
            list.extend(table, splits).await?;
        }
        Ok(Self { read: Read { filter: request.filter, splits: Arc::new(list) }, sizes, counts: plan.counts, estimate })
    }

    /// On a worker, which only reads.
    pub fn imported(splits: SplitList, columns: &[Column]) -> Self {
        let read = Read { filter: ScanFilter::default(), splits: Arc::new(splits) };
        Self { read, sizes: Vec::new(), counts: PlanCounts::default(), estimate: Estimate::unknown(columns) }
    }
}
