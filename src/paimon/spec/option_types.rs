//! The type of each of Paimon's options. Java fails on a value of another type, also where we only store it.

use boathouse_base::error::{Error, Result};
use boathouse_datafile::StatsMode;

use super::options::{Options, parse_duration, parse_size_bytes};

const BOOLEANS: &str = "\
    add-column-before-partition aggregation.remove-record-on-delete alter-column-null-to-not-null.disabled \
    append.compaction.row-group-copy.enabled gc.enabled parquet.bloom.filter.enabled \
    async-file-write auto-create blob-as-descriptor blob-compaction.enabled blob-view.resolve.enabled \
    blob-write-null-on-fetch-failure blob-write-null-on-missing-file blob.split-by-file-size bucket-append-ordered \
    chain-table.enabled chain-table.split.key-range-enabled chain-table.streaming.merge-snapshot \
    changelog-producer.row-deduplicate clustering.incremental clustering.incremental.optimize-write \
    commit.discard-duplicate-files commit.force-compact commit.force-create-snapshot \
    compaction.force-rewrite-all-files compaction.force-up-level-0 compaction.skip-expired-partitions \
    consumer.changelog-only consumer.ignore-progress data-evolution.compaction.rewrite-row-ids data-evolution.enabled \
    data-evolution.merge-into.file-pruning data-evolution.merge-into.source-persist data-evolution.row-sidecar.enabled \
    data-file.thin-mode delete.force-produce-changelog deletion-vectors.bitmap64 deletion-vectors.enabled \
    deletion-vectors.merge-on-read deletion-vectors.modifiable disable-explicit-type-casting \
    dynamic-partition-overwrite end-input.check-partition-expire file-index.read.enabled \
    file.suffix.include.compression force-lookup format-table.partition-path-only-value global-index.enabled \
    ignore-delete ignore-update-before incremental-between-tag-to-snapshot index-file-in-data-file-dir \
    key-value.sequence_number.enabled lookup-wait lookup.blob-as-descriptor lookup.cache.bloom.filter.enabled \
    lookup.remote-file.enabled manifest-sort.enabled manifest.delete-file-drop-stats manifest.merge-optimize.enabled \
    metadata.stats-dense-store metastore.partitioned-table overwrite-upgrade partial-update.remove-record-on-delete \
    partition.end-input-to-done partition.legacy-name partition.timestamp-format.strict pk-clustering-override \
    postpone.batch-write-fixed-bucket postpone.merge-on-read primary-key.nullable query-auth.enabled \
    row-tracking.enabled row-tracking.partition-group-on-commit scan.fallback-branch.read-fail-fast \
    scan.ignore-corrupt-files scan.ignore-lost-files scan.plan-sort-partition sequence.snapshot-ordering \
    snapshot.clean-empty-directories snapshot.ignore-empty-commit streaming-read-append-overwrite \
    streaming-read-overwrite table-read.sequence-number.enabled tag.automatic-completion tag.create-success-file \
    tag.time-expire-enabled variant.inferShreddingSchema vector-search.distribute.enabled visibility-callback.enabled \
    write-buffer-for-append write-buffer-spillable write-only";

const INTS: &str = "\
    bucket changelog.num-retained.max changelog.num-retained.min clustering.history-partition.limit commit.max-retries \
    compaction.file-num-limit compaction.max-size-amplification-percent compaction.min.file-num \
    compaction.offpeak-ratio compaction.offpeak.end.hour compaction.offpeak.start.hour compaction.size-ratio \
    cross-partition-upsert.bootstrap-parallelism dynamic-bucket.assigner-parallelism dynamic-bucket.initial-buckets \
    dynamic-bucket.max-buckets file-operation.thread-num file.compression.zstd-level \
    format-table.scan.list-parallelism full-compaction.delta-commits global-index.build.max-parallelism \
    global-index.build.max-shard global-index.thread-num local-sort.max-num-file-handles lookup-compact.max-interval \
    lookup.merge-records-threshold lookup.remote-file.level-threshold manifest.merge-min-count \
    metadata.stats-keep-first-n-columns num-levels num-sorted-run.compaction-trigger num-sorted-run.stop-trigger \
    parquet.enable.dictionary partition.expiration-batch-size partition.expiration-max-num \
    postpone.batch-write-fixed-bucket.max-parallelism postpone.batch-write-fixed-bucket.rescale-load-factor \
    postpone.default-bucket-num read.batch-size scan.bucket scan.manifest.parallelism scan.max-splits-per-task \
    snapshot.expire.limit snapshot.num-retained.max snapshot.num-retained.min \
    scan.parallelism sink.parallelism \
    sort-compaction.local-sample.magnification sort-spill-threshold spill-compression.zstd-level tag.num-retained-max \
    variant.shredding.adaptive.maxInferBufferRow variant.shredding.maxInferBufferRow variant.shredding.maxSchemaDepth \
    variant.shredding.maxSchemaWidth vector-search.lateral-join.batch-size write-max-writers-to-spill write.batch-size \
    zorder.var-length-contribution";

const LONGS: &str = "\
    commit.strict-mode.last-safe-snapshot data-evolution.reassign.skip-contiguous-row-count \
    data-evolution.row-sidecar.max-selected-rows dynamic-bucket.target-row-num global-index.row-count-per-shard \
    lookup.cache-rows postpone.target-row-num-per-bucket scan.bounded.watermark scan.creation-time-millis \
    scan.file-creation-time-millis scan.snapshot-id scan.timestamp-millis scan.watermark target-file-row-num";

const DOUBLES: &str = "\
    compaction.delete-ratio-threshold compaction.small-file-ratio data-evolution.row-sidecar.max-selection-ratio \
    lookup.cache.bloom.filter.fpp lookup.cache.high-priority-pool-ratio lookup.hash-load-factor \
    variant.shredding.adaptive.retentionRatio variant.shredding.minFieldCardinalityRatio";

const SIZES: &str = "\
    blob.copy-buffer-size blob.target-file-size cache-page-size compaction.incremental-size-threshold \
    compaction.total-size-threshold data-evolution.row-id-conflict-rewrite.max-size \
    deletion-vector.index-file.target-size file-index.in-manifest-threshold file-reader-async-threshold \
    file.block-size local-kv-db.block-size local-merge-buffer-size lookup.cache-max-disk-size \
    lookup.cache-max-memory-size lookup.merge-buffer-size manifest-sort.max-rewrite-size \
    manifest.full-compaction-threshold-size manifest.target-file-size page-size postpone.target-size-per-bucket \
    sort-spill-buffer-size source.split.open-file-cost source.split.target-size target-file-size \
    vector.target-file-size write-buffer-size write-buffer-spill.max-disk-size write.batch-memory";

const DURATIONS: &str = "\
    changelog.time-retained clustering.history-partition.idle-to-full-sort commit.max-retry-wait commit.min-retry-wait \
    commit.timeout compaction.optimization-interval consumer.expiration-time continuous.discovery-interval \
    cross-partition-upsert.index-ttl lookup.cache-file-retention lookup.continuous.discovery-interval \
    partition.expiration-check-interval partition.expiration-time partition.idle-time-to-report-statistic \
    record-level.expire-time scan.plan-auto-tag-for-read.time-retained snapshot.time-retained \
    snapshot.watermark-idle-timeout streaming.read.snapshot.delay tag.creation-delay tag.creation-period-duration \
    tag.default-time-retained visibility-callback.check-interval visibility-callback.timeout";

/// Java reads these as maps, such as `0:lz4,1:zstd`.
const PER_LEVEL: &str = "file.compression.per.level file.format.per.level metadata.stats-mode.per.level";

/// They follow `fields.NAME`.
const FIELD_BOOLEANS: [&str; 3] = [".ignore-retract", ".distinct", ".fail-on-overflow"];

const CLUSTERING_STRATEGIES: &str = "auto, none, order, zorder, hilbert";
const MARK_DONE_ACTIONS: &str = "success-file, done-partition, mark-event, http-report, custom";

const CHOICES: &[(&str, &str)] = &[
    ("batch-scan-mode", "none, compact"),
    ("clustering.incremental.mode", "global-sort, local-sort"),
    ("clustering.strategy", CLUSTERING_STRATEGIES),
    ("consumer.mode", "exactly-once, at-least-once"),
    ("data-file.external-paths.strategy", "none, specific-fs, round-robin, entropy-inject, weight-robin"),
    ("full-text-index.search-mode", "fast, full, detail"),
    ("global-index.column-update-action", "throw_error, drop_partition_index, ignore"),
    ("global-index.search-mode", "fast, full, detail"),
    ("incremental-between-scan-mode", "auto, delta, changelog, diff"),
    ("lookup-compact", "radical, gentle"),
    ("manifest.compression", "zstd, zstandard, snappy, deflate, bzip2, xz, null"),
    ("metastore.tag-to-partition.preview", "none, process-time, watermark, batch"),
    ("partition.expiration-strategy", "values-time, update-time, custom"),
    ("partition.sink-strategy", "none, hash, partition_dynamic"),
    ("scalar-index.search-mode", "fast, full, detail"),
    (
        "scan.mode",
        "default, latest-full, full, latest, latest-delta, compacted-full, from-timestamp, \
         from-creation-timestamp, from-file-creation-time, from-snapshot, from-snapshot-full, incremental",
    ),
    ("sequence.field.sort-order", "ascending, descending"),
    ("sink.clustering.strategy", CLUSTERING_STRATEGIES),
    ("snapshot.expire.execution-mode", "sync, async"),
    ("sort-compaction.range-strategy", "size, quantity"),
    ("sort-engine", "min-heap, loser-tree"),
    ("stream-scan-mode", "none, compact-bucket-table, file-monitor"),
    ("tag.automatic-creation", "none, process-time, watermark, batch"),
    ("tag.creation-period", "daily, hourly, two-hours"),
    ("tag.period-formatter", "with_dashes, without_dashes, without_dashes_and_spaces"),
    ("variant.shredding.inferenceMode", "per-file, adaptive"),
    ("vector-index.search-mode", "fast, full, detail"),
    ("write.sequence-number-init-mode", "scan, snapshot"),
];

pub fn check_values(options: &Options) -> Result<()> {
    check_no_spaces(options)?;
    let check = |keys: &str, expected: &str, is_valid: &dyn Fn(&str) -> bool| {
        keys.split(' ').try_for_each(|key| options.parsed(key, expected, |text| is_valid(text).then_some(())).map(drop))
    };
    check(BOOLEANS, "true or false", &|text| text.parse::<bool>().is_ok())?;
    let is_field_boolean =
        |key: &&String| key.starts_with("fields.") && FIELD_BOOLEANS.iter().any(|end| key.ends_with(end));
    for key in options.0.keys().filter(is_field_boolean) {
        options.parsed(key, "true or false", |text| text.parse::<bool>().ok())?;
    }
    let is_level_entry =
        |entry: &str| entry.split_once(':').is_some_and(|(level, _)| level.trim().parse::<i32>().is_ok());
    check(PER_LEVEL, "a list such as '0:none,1:full'", &|text| text.split_terminator(',').all(is_level_entry))?;
    check(INTS, "a whole number that fits INT", &|text| text.parse::<i32>().is_ok())?;
    check(LONGS, "a whole number", &|text| text.parse::<i64>().is_ok())?;
    check(DOUBLES, "a number", &|text| text.parse().is_ok_and(f64::is_finite))?;
    check(SIZES, "a size such as '128 mb'", &|text| parse_size_bytes(text).is_some())?;
    check(DURATIONS, "a duration such as '1 h'", &|text| parse_duration(text).is_some())?;
    check("changelog-file.stats-mode", StatsMode::SPELLINGS, &|text| StatsMode::parse(text).is_some())?;
    let is_action = |action: &str| MARK_DONE_ACTIONS.split(", ").any(|known| known == action.replace('_', "-"));
    let actions = format!("a list of {MARK_DONE_ACTIONS}");
    check("partition.mark-done-action", &actions, &|text| text.split(',').all(is_action))?;
    CHOICES.iter().try_for_each(|(key, choices)| {
        check(key, &format!("one of {choices}"), &|text| choices.split(", ").any(|choice| choice == text))
    })
}

/// Java trims sizes and durations, but not these.
fn check_no_spaces(options: &Options) -> Result<()> {
    let words = ["merge-engine", "changelog-producer", "bucket-function.type"];
    let typed = [BOOLEANS, INTS, LONGS].into_iter().flat_map(|keys| keys.split(' '));
    let mut keys = typed.chain(CHOICES.iter().map(|(key, _)| *key)).chain(words);
    match keys.find(|key| options.get(key).is_some_and(|value| value.trim() != value)) {
        Some(key) => Err(Error::invalid(format!("the property '{key}' has spaces around its value. Remove them."))),
        None => Ok(()),
    }
}
