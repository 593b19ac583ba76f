//! Random documents go into Parquet files under random layouts. arrow-rs builds them, and decodes what comes back.

use std::collections::BTreeMap;

use arrow::array::{BinaryViewArray, RecordBatch};
use arrow::buffer::NullBuffer;
use boathouse_base::schema::{self, Type};
use boathouse_datafile::{FileLayout, ParquetWriter, Physical, ShreddingMode, StatsMode};
use boathouse_storage::{Storage, StoreOptions};
use bytes::Bytes;
use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::{ArrowReaderOptions, ParquetRecordBatchReaderBuilder, RowSelection, RowSelector};
use parquet::basic::Compression;
use parquet::file::metadata::PageIndexPolicy;
use parquet_variant::{Variant, VariantBuilder, VariantBuilderExt, VariantDecimal16};
use variant::{InferenceLimits, Shredding};

use super::*;

const KEYS: [&str; 7] = ["a", "b", "A", "", "value", "typed_value", "é.\u{1F600}"];

#[derive(Clone, Debug)]
enum Document {
    Text(String),
    /// The bytes of any other primitive.
    Primitive(Vec<u8>),
    Array(Vec<Document>),
    Object(BTreeMap<&'static str, Document>),
}

fn any_document() -> impl Strategy<Value = Document> {
    let primitive = |id: u8, payload: &[u8]| Document::Primitive([&[id << 2], payload].concat());
    let integer = || (any::<i64>(), 0..64_u32).prop_map(|(number, shift)| number >> shift);
    let double = prop_oneof![Just(f64::NAN), Just(-0.0), Just(0.0), any::<f64>()];
    let leaf = prop_oneof![
        3 => (0..3_u8).prop_map(move |id| primitive(id, &[])),
        3 => integer().prop_map(move |number| primitive(6, &number.to_le_bytes())),
        1 => any::<u8>().prop_map(move |number| primitive(3, &[number])),
        1 => double.prop_map(move |number| primitive(7, &number.to_le_bytes())),
        1 => any::<f32>().prop_map(move |number| primitive(14, &number.to_le_bytes())),
        3 => (integer(), 0..3_u8, 0..2_u32).prop_map(move |(digits, scale, wide)| {
            primitive(10, &[&[scale][..], &(i128::from(digits) << (40 * wide)).to_le_bytes()].concat())
        }),
        1 => (-99_999..99_999_i32).prop_map(move |days| primitive(11, &days.to_le_bytes())),
        // Both kinds of timestamp in both units, and a time.
        2 => (prop::sample::select(&[12_u8, 13, 18, 19, 17]), 0..9_i64)
            .prop_map(move |(id, ticks)| primitive(id, &(ticks * 1000).to_le_bytes())),
        1 => any::<[u8; 2]>().prop_map(move |[a, b]| primitive(15, &[2, 0, 0, 0, a, b])),
        1 => any::<[u8; 16]>().prop_map(move |uuid| primitive(20, &uuid)),
        4 => prop_oneof!["[ab]{0,2}", ".{0,90}", "\u{10FFFF}{60,70}"].prop_map(Document::Text),
    ];
    leaf.prop_recursive(3, 24, 4, |inner| {
        prop_oneof![
            1 => prop::collection::vec(inner.clone(), 0..4).prop_map(Document::Array),
            3 => prop::collection::btree_map(prop::sample::select(&KEYS), inner, 0..6).prop_map(Document::Object),
        ]
    })
}

fn any_layout() -> impl Strategy<Value = Shredding> {
    use Type as T;
    let decimals =
        [(4, 1), (18, 0), (18, 2), (22, 1), (38, 2)].map(|(precision, scale)| T::Decimal { precision, scale });
    let numbers = [T::TinyInt, T::SmallInt, T::Int, T::BigInt, T::BigInt, T::Float, T::Double];
    let others = [T::Boolean, T::Date, T::Timestamp(6), T::TimestampTz(6), T::String, T::String, T::String, T::Binary];
    let scalar = prop::sample::select([&decimals[..], &numbers, &others].concat()).prop_map(Shredding::Scalar);
    let layout = prop_oneof![1 => Just(Shredding::Whole), 8 => scalar].prop_recursive(3, 16, 3, |inner| {
        let key = prop::sample::select(&KEYS).prop_map(String::from);
        let fields = prop::collection::btree_map(key, inner.clone(), 1..6);
        prop_oneof![
            1 => inner.prop_map(|element| Shredding::Array(element.into())),
            3 => fields.prop_map(|fields| Shredding::Object(fields.into_iter().collect())),
        ]
    });
    layout.prop_filter("a column that is not shredded", |layout| *layout != Shredding::Whole)
}

fn build(document: &Document, out: &mut impl VariantBuilderExt) {
    match document {
        Document::Text(text) => out.append_value(text.as_str()),
        Document::Primitive(bytes) => out.append_value(Variant::new(&NO_NAMES, bytes)),
        Document::Array(elements) => {
            let mut list = out.new_list();
            elements.iter().for_each(|element| build(element, &mut list));
            list.finish();
        }
        Document::Object(fields) => {
            let mut object = out.new_object();
            fields
                .iter()
                .for_each(|(key, field)| build(field, &mut parquet_variant::ObjectFieldBuilder::new(key, &mut object)));
            object.finish();
        }
    }
}

fn column_of(documents: &[Option<Document>]) -> ArrayRef {
    let encode = |document: &Option<Document>| {
        let mut builder = VariantBuilder::new();
        build(document.as_ref().unwrap_or(&Document::Primitive(vec![0])), &mut builder);
        builder.finish()
    };
    let (metadata, values): (Vec<_>, Vec<_>) = documents.iter().map(encode).unzip();
    let children = [metadata, values].map(|rows| Arc::new(BinaryViewArray::from_iter_values(rows)) as ArrayRef);
    let nulls = NullBuffer::from_iter(documents.iter().map(Option::is_some));
    Arc::new(StructArray::new(schema::variant_type::fields(), children.into(), Some(nulls)))
}

/// Tells apart all that SQL can. The width of a number's encoding is not among that.
fn describe(value: Variant<'_, '_>) -> String {
    let decimal =
        |decimal: Option<VariantDecimal16>| decimal.map(|it| format!("{}e-{}", it.integer(), it.scale())).unwrap();
    match value {
        Variant::Object(object) => {
            format!("{:?}", object.iter().map(|(key, it)| (key, describe(it))).collect::<Vec<_>>())
        }
        Variant::List(list) => format!("list{:?}", list.iter().map(describe).collect::<Vec<_>>()),
        Variant::Int8(_) | Variant::Int16(_) | Variant::Int32(_) | Variant::Int64(_) => {
            value.as_int64().unwrap().to_string()
        }
        Variant::Decimal4(_) | Variant::Decimal8(_) | Variant::Decimal16(_) => decimal(value.as_decimal16()),
        Variant::ShortString(_) | Variant::String(_) => format!("{:?}", value.as_string()),
        other => format!("{other:?}"),
    }
}

fn described(column: &ArrayRef) -> Vec<Option<String>> {
    // Our own validation, since that of arrow-rs refuses the empty key.
    variant::from_client(column, 1).unwrap();
    let row = |row| {
        let (metadata, value) = encoded(column, row);
        column.is_valid(row).then(|| describe(Variant::new(&metadata, &value)))
    };
    (0..column.len()).map(row).collect()
}

fn write(column: &ArrayRef, shredding: &Shredding, nullable: bool, page_bytes: usize) -> Bytes {
    let layout = FileLayout {
        fields: vec![schema::Field::new("v", Type::Variant).with_id(1).with_nullable(nullable)],
        physical: Physical {
            annotate_variant: page_bytes.is_multiple_of(2),
            short_times_in_millis: false,
            time_only_in_millis: false,
            nanos_as_int96: false,
        },
        compression: Compression::UNCOMPRESSED,
        row_group_size_bytes: 128 << 20,
        page_size_bytes: Some(page_bytes),
        target_file_size_bytes: 512 << 20,
        bloom_filters: Vec::new(),
        default_stats_mode: StatsMode::Full,
        stats_modes: Default::default(),
        shredding_mode: ShreddingMode::Fixed,
        shredded: [(1, Arc::new(shredding.clone()))].into(),
    };
    let folder = tempfile::tempdir().unwrap();
    let location = format!("{}/file.parquet", folder.path().display());
    crate::harness::run(async {
        let storage = Storage::new(StoreOptions::default(), None);
        let mut writer = ParquetWriter::create(&storage, &location, Arc::new(layout)).await.unwrap();
        writer.write(RecordBatch::try_from_iter([("v", column.clone())]).unwrap()).await.unwrap();
        writer.finish().await.unwrap();
    });
    std::fs::read(location).unwrap().into()
}

fn reader(file: &Bytes) -> ParquetRecordBatchReaderBuilder<Bytes> {
    let options = ArrowReaderOptions::new().with_page_index_policy(PageIndexPolicy::Required);
    ParquetRecordBatchReaderBuilder::try_new_with_options(file.clone(), options).unwrap().with_batch_size(1 << 20)
}

fn stored(reader: ParquetRecordBatchReaderBuilder<Bytes>) -> ArrayRef {
    reader.build().unwrap().next().unwrap().unwrap().column(0).clone()
}

/// Checks each leaf outside arrays against its own values: the null counts, and the bounds of the chunk and of each page.
fn check_statistics(file: &Bytes) {
    use arrow::compute::kernels::cmp::{gt, lt};
    use datafusion::common::ScalarValue;
    use parquet::arrow::arrow_reader::statistics::StatisticsConverter;

    let footer = reader(file).metadata().clone();
    let (schema, row_group) = (footer.file_metadata().schema_descr(), footer.row_group(0));
    for (leaf, chunk) in row_group.columns().iter().enumerate().skip(1) {
        let null_count = chunk.statistics().unwrap().null_count_opt().unwrap();
        if chunk.column_descr().max_rep_level() > 0 {
            continue;
        }
        let mut values = stored(reader(file).with_projection(ProjectionMask::leaves(schema, [leaf])));
        while let Some(group) = values.as_struct_opt() {
            values = group.column(0).clone();
        }
        assert_eq!(null_count, values.null_count() as u64, "{}", chunk.column_path());

        let field = Field::new("leaf", values.data_type().clone(), true);
        let converter = StatisticsConverter::from_column_index(leaf, &field, schema).unwrap();
        let check = |values: &ArrayRef, lowers: &ArrayRef, uppers: &ArrayRef, index| {
            let bound = |bounds| ScalarValue::try_from_array(bounds, index).unwrap().to_scalar().unwrap();
            let outside =
                lt(values, &bound(lowers)).unwrap().true_count() + gt(values, &bound(uppers)).unwrap().true_count();
            assert_eq!(outside, 0, "{}", chunk.column_path());
        };
        let (lowers, uppers) =
            (converter.row_group_mins([row_group]).unwrap(), converter.row_group_maxes([row_group]).unwrap());
        check(&values, &lowers, &uppers, 0);
        if values.data_type().is_integer() {
            assert_eq!(lowers.is_null(0), values.null_count() == values.len());
        }
        let (bounds, places) = (footer.column_index().unwrap(), footer.offset_index().unwrap());
        let (lowers, uppers) = (
            converter.data_page_mins(bounds, places, &[0]).unwrap(),
            converter.data_page_maxes(bounds, places, &[0]).unwrap(),
        );
        let starts: Vec<_> =
            places[0][leaf].page_locations().iter().map(|page| page.first_row_index as usize).collect();
        for (page, &start) in starts.iter().enumerate() {
            let end = starts.get(page + 1).copied().unwrap_or(values.len());
            check(&values.slice(start, end - start), &lowers, &uppers, page);
        }
    }
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn documents_come_back_the_same_under_any_layout(
        documents in prop::collection::vec((prop::option::weighted(0.9, any_document()), prop_oneof![9 => Just(1), 1 => 1..80_usize]), 1..30),
        layout in prop::option::weighted(0.7, any_layout()),
        page_bytes in prop_oneof![1..200_usize, 100_000..100_002_usize],
        skipped in any::<prop::sample::Index>(),
    ) {
        let documents: Vec<_> = documents.into_iter().flat_map(|(document, copies)| vec![document; copies]).collect();
        let column = column_of(&documents);
        let inferred = || variant::infer_shredding(std::slice::from_ref(&column), None, InferenceLimits::default()).unwrap();
        let layout = layout.unwrap_or_else(inferred);
        let (file, expected) = (write(&column, &layout, documents.len() % 2 == 0 || column.null_count() > 0, page_bytes), described(&column));

        let whole = stored(reader(&file));
        prop_assert_eq!(&described(&variant::from_file(&whole).unwrap()), &expected);
        check_statistics(&file);

        // The page index leads to the right rows, also inside arrays.
        let skipped = skipped.index(documents.len());
        let rows = RowSelection::from(vec![RowSelector::skip(skipped), RowSelector::select(documents.len() - skipped)]);
        let later = variant::from_file(&stored(reader(&file).with_row_selection(rows))).unwrap();
        prop_assert_eq!(&described(&later)[..], &expected[skipped..]);

        if let Shredding::Object(fields) = &layout {
            let key = &fields[0].0;
            let found = variant::Found::in_group(&whole, &[variant::Step::Key(key.clone())]).unwrap();
            let found = found.read(&variant::Reading::Variant).unwrap();
            let at_key = call("variant_get", &column, Some(&format!("$['{key}']"))).unwrap();
            prop_assert_eq!(described(&found), described(&at_key));
        }
    }
}

#[test]
fn long_columns_change_their_encoding_on_the_way() {
    let documents = (0..30_000_i64).map(|row| {
        // Few strings, then ever more of them, then only distinct ones.
        let text = if row < 20_000 { format!("{:0>900}", row / 8) } else { format!("{row}") };
        format!(
            r#"{{"text": "{text}", "few": "{}", "near": {}, "far": {}, "list": {:?}, "key{row}": 1}}"#,
            row % 300,
            row * row % 1009,
            row << (row % 49),
            vec![row; row as usize % 3]
        )
    });
    let column = parse(&documents.collect::<Vec<_>>()).unwrap();
    let layout = variant::infer_shredding(std::slice::from_ref(&column), None, InferenceLimits::default()).unwrap();
    let file = write(&column, &layout, true, 1 << 20);
    assert_eq!(printed(&variant::from_file(&stored(reader(&file))).unwrap()), printed(&column));
    check_statistics(&file);
}

#[test]
fn names_that_the_metadata_lacks_are_added_to_it() {
    let column = parse(&[r#"{"b": 1, "a": {"c": "x"}}"#, "7", r#"{"a": {}}"#]).unwrap();
    let layout = variant::infer_shredding(std::slice::from_ref(&column), None, InferenceLimits::default()).unwrap();
    let (fields, mut children, _) =
        stored(reader(&write(&column, &layout, true, 1000))).as_struct().clone().into_parts();
    children[0] = Arc::new(BinaryArray::from_iter_values([NO_NAMES; 3]));
    let bare: ArrayRef = Arc::new(StructArray::new(fields, children, None));
    assert_eq!(described(&variant::from_file(&bare).unwrap()), described(&column));
}

fn inferred(earlier: Option<&Shredding>, limits: InferenceLimits, document: impl Fn(usize) -> String) -> Shredding {
    variant::infer_shredding(&[parse(&(0..1000).map(document).collect::<Vec<_>>()).unwrap()], earlier, limits).unwrap()
}

fn object(fields: &[(&str, Type)]) -> Shredding {
    Shredding::Object(fields.iter().map(|(key, it)| (key.to_string(), Shredding::Scalar(it.clone()))).collect())
}

#[test]
fn a_layout_has_the_common_paths_that_every_reader_takes() {
    let limits = InferenceLimits::default();
    let document = |row: usize| {
        let (mixed, rarer) = if row.is_multiple_of(3) { (r#""x""#, r#""ID": 1,"#) } else { ("1", "") };
        format!(r#"{{"id": {row}, {rarer} "": 1, "mixed": {mixed}, "user{}": true}}"#, row / 5)
    };
    assert_eq!(inferred(None, limits, document), object(&[("id", Type::BigInt), ("mixed", Type::BigInt)]));
    let elements =
        |row: usize| (0..20).map(|index| format!(r#"{{"n": 1, "k{}": 1}}"#, (row + index) % 50)).collect::<Vec<_>>();
    let document = |row: usize| format!("[{}]", elements(row).join(","));
    assert_eq!(inferred(None, limits, document), Shredding::Array(object(&[("n", Type::BigInt)]).into()));
    let document = |row: usize| format!(r#"{{"z": "", "k{}": 1}}"#, row % 10);
    let limits = InferenceLimits { max_fields: 2, ..limits };
    assert_eq!(inferred(None, limits, document), object(&[("k0", Type::BigInt), ("z", Type::String)]));
}

#[test]
fn a_layout_changes_only_on_clear_drift() {
    let earlier = object(&[("a", Type::BigInt), ("gone", Type::String)]);
    let after = |every: usize, rare: &str| {
        let document = |row: usize| if row.is_multiple_of(every) { rare.into() } else { r#"{"a": 1}"#.into() };
        inferred(Some(&earlier), InferenceLimits::default(), document)
    };
    assert_eq!(after(30, r#"{"b": true}"#), earlier);
    assert_eq!(after(2, r#"{"a": "text"}"#), earlier);
    assert_eq!(
        after(10, r#"{"b": true}"#),
        object(&[("a", Type::BigInt), ("b", Type::Boolean), ("gone", Type::String)])
    );
    assert_eq!(after(1, r#"{"a": "text"}"#), object(&[("a", Type::String), ("gone", Type::String)]));
}
