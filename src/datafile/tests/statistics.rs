//! Bounds and counts, which lose rows silently when they are wrong.

use arrow::array::*;
use datafusion_common::ScalarValue;

use super::*;
use crate::{ColumnStats, FileStats, merge_stats};

async fn stats_of(data_type: Type, mode: StatsMode, row_groups: Vec<ArrayRef>) -> Option<ColumnStats> {
    let layout = FileLayout { default_stats_mode: mode, ..layout_of([data_type]) };
    let batches: Vec<_> = row_groups.into_iter().map(|column| batch(vec![column])).collect();
    Folder::new().write(&layout, &batches).await.unwrap().stats.remove(&1)
}

async fn text_bounds(mode: StatsMode, text: &str) -> [Option<String>; 2] {
    let stats = stats_of(Type::String, mode, vec![Arc::new(StringViewArray::from(vec![text]))]).await.unwrap();
    [stats.lower, stats.upper].map(|bound| bound.map(|bound| bound.to_string()))
}

#[tokio::test]
async fn a_cut_upper_bound_rounds_up() {
    let cut = |text| text_bounds(StatsMode::Truncate(2), text);
    let both = |lower: &str, upper: &str| [Some(lower.to_string()), Some(upper.to_string())];
    assert_eq!(cut("ab").await, both("ab", "ab"));
    assert_eq!(cut("中文字").await, both("中文", "中斈"));
    assert_eq!(cut("a\u{D7FF}z").await, both("a\u{D7FF}", "a\u{E000}"));
    assert_eq!(cut("a\u{10FFFF}z").await, both("a\u{10FFFF}", "b"));
    assert_eq!(cut("\u{10FFFF}\u{10FFFF}z").await, [Some("\u{10FFFF}\u{10FFFF}".into()), None]);

    let long = "x".repeat(500);
    assert_eq!(text_bounds(StatsMode::Full, &long).await, both(&long, &long));
    assert_eq!(text_bounds(StatsMode::Truncate(100), &long).await, both(&long[..100], &format!("{}y", &long[..99])));
    assert_eq!(text_bounds(StatsMode::Counts, &long).await, [None, None]);
    assert_eq!(stats_of(Type::Int, StatsMode::None, vec![Arc::new(Int32Array::from(vec![1]))]).await, None);
}

#[tokio::test]
async fn bytes_compare_unsigned_over_all_row_groups() {
    let mut keys: [&[u8]; 4] = [&[0x01], &[0x02], &[0x7F], &[0x80, 0xFF, 0x00]];
    for _ in 0..2 {
        let row_groups = keys.map(|key| Arc::new(BinaryArray::from(vec![key])) as ArrayRef).to_vec();
        let stats = stats_of(Type::Binary, StatsMode::Truncate(2), row_groups).await.unwrap();
        assert_eq!([stats.lower, stats.upper], [0x01, 0x81].map(|byte| Some(ScalarValue::Binary(Some(vec![byte])))));
        keys.reverse();
    }
}

#[tokio::test]
async fn wide_negative_decimals_keep_their_sign() {
    for precision in [5, 12, 19, 38] {
        let values = Decimal128Array::from(vec![-300, 200]).with_precision_and_scale(precision, 1).unwrap();
        let data_type = Type::Decimal { precision, scale: 1 };
        let stats = stats_of(data_type, StatsMode::Full, vec![Arc::new(values)]).await.unwrap();
        let expected = [-300, 200].map(|value| Some(ScalarValue::Decimal128(Some(value), precision, 1)));
        assert_eq!([stats.lower, stats.upper], expected);
    }
}

#[tokio::test]
async fn nan_is_counted_and_is_no_bound() {
    let folder = Folder::new();
    let row_groups = [vec![Some(f64::NAN), None], vec![Some(f64::NAN), Some(4.0)], vec![Some(7.0)]];
    let batches = row_groups.map(|values| batch(vec![Arc::new(Float64Array::from(values))]));
    let file = folder.write(&layout_of([Type::Double]), &batches).await.unwrap();
    let stats = &file.stats[&1];
    assert_eq!([stats.value_count, stats.null_count, stats.nan_count], [5, 1, 2].map(Some));
    assert_eq!([stats.lower.clone(), stats.upper.clone()], [4.0, 7.0].map(|x| Some(ScalarValue::from(x))));

    let reader = open(&file);
    let has_bound =
        |index| reader.metadata().row_group(index).column(0).statistics().unwrap().max_bytes_opt().is_some();
    assert_eq!([0, 1, 2].map(has_bound), [false, false, true]);
}

#[test]
fn a_missing_bound_is_unknown_unless_its_input_is_all_null() {
    let input = |null_count, bound: Option<i32>| {
        let bound = bound.map(ScalarValue::from);
        FileStats::from([(1, ColumnStats { null_count, lower: bound.clone(), upper: bound, ..Default::default() })])
    };
    let known = input(Some(0), Some(5));
    let with = |other: FileStats| merge_stats([(&other, 3), (&known, 3)]).remove(&1);
    assert_eq!(with(input(Some(3), None)), input(Some(3), Some(5)).remove(&1));
    assert_eq!(with(input(Some(2), None)), input(Some(2), None).remove(&1));
    assert_eq!(with(input(None, None)), input(None, None).remove(&1));
    assert_eq!(with(FileStats::new()), None);
}
