//! JSON in and out, with arrow-rs as a second opinion.

use parquet_variant::{Variant, VariantMetadata};
use parquet_variant_compute::json_to_variant;

use super::*;

fn second_opinion((metadata, value): &Encoded) -> Json {
    fn convert(value: Variant<'_, '_>) -> Json {
        match value {
            Variant::Null => Json::Null,
            Variant::BooleanTrue | Variant::BooleanFalse => value.as_boolean().into(),
            Variant::String(_) | Variant::ShortString(_) => value.as_string().into(),
            Variant::Decimal4(number) => number.to_string().parse().unwrap(),
            Variant::Object(object) => object.iter().map(|(name, field)| (name, convert(field))).collect(),
            Variant::List(list) => list.iter().map(convert).collect(),
            integer => integer.as_int64().unwrap().into(),
        }
    }
    // The format allows an empty name in an unsorted dictionary. arrow-rs reads one, but its validator refuses it.
    let has_empty_name = VariantMetadata::new(metadata).iter().any(str::is_empty);
    convert(if has_empty_name { Variant::new(metadata, value) } else { Variant::try_new(metadata, value).unwrap() })
}

fn reparsed(variants: &ArrayRef) -> Vec<Json> {
    printed(variants).iter().map(|text| text.parse().unwrap()).collect()
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn arrow_rs_reads_what_we_encode(documents in prop::collection::vec(documents(), 1..5), is_pretty: bool) {
        let text = |document: &Json| if is_pretty { format!("{document:#}") } else { document.to_string() };
        let ours = parse(&documents.iter().map(text).collect::<Vec<_>>()).unwrap();
        prop_assert_eq!(&reparsed(&ours), &documents);
        for (row, document) in documents.iter().enumerate() {
            prop_assert_eq!(&second_opinion(&encoded(&ours, row)), document);
        }
    }

    /// The two encoders differ in dictionary, field layout and number types.
    #[test]
    fn we_read_what_arrow_rs_encodes_as_the_same_value(document in documents()) {
        let text = [document.to_string()];
        let theirs = variant::from_client(&json_to_variant(&strings(&text)).unwrap().into(), 1).unwrap();
        prop_assert_eq!(reparsed(&theirs), std::slice::from_ref(&document));
        let canonical = |variants| encoded(&variant::canonical(variants).unwrap(), 0);
        let ours = parse(&text).unwrap();
        prop_assert_eq!(canonical(&theirs), canonical(&ours));
        prop_assert_eq!(reparsed(&variant::canonical(&ours).unwrap()), [document]);
    }

    #[test]
    fn a_path_finds_every_field(documents in prop::collection::vec(documents(), 1..5)) {
        let variants = parse(&documents.iter().map(Json::to_string).collect::<Vec<_>>()).unwrap();
        for key in documents.iter().filter_map(Json::as_object).flat_map(|object| object.keys()) {
            let path = variant::format_path(&[variant::Step::Key(key.clone())]);
            let found = printed(&call("variant_get", &variants, Some(&path)).unwrap());
            for (document, found) in documents.iter().zip(found) {
                prop_assert_eq!(document.get(key).cloned(), found.parse::<Json>().ok());
            }
        }
    }
}

#[test]
fn numbers_take_the_narrowest_type_that_keeps_every_digit() {
    let nines = "9".repeat(38);
    let tiny = format!("0.{}1", "0".repeat(37));
    let (int8, int16, int32, int64, double, decimal4, decimal8, decimal16) = (3, 4, 5, 6, 7, 8, 9, 10);
    let cases = [
        ("-128", int8, "-128"),
        ("-0", int8, "0"),
        ("128", int16, "128"),
        ("32768", int32, "32768"),
        ("-9223372036854775808", int64, "-9223372036854775808"),
        ("9223372036854775808", decimal16, "9223372036854775808"),
        ("18446744073709551617", decimal16, "18446744073709551617"),
        ("1.10", decimal4, "1.10"),
        ("-0.000000001", decimal4, "-0.000000001"),
        ("0.0000000001", decimal8, "0.0000000001"),
        ("1234567890123456.78", decimal8, "1234567890123456.78"),
        (&nines, decimal16, &nines),
        (&tiny, decimal16, &tiny),
        (&format!("1{}", "0".repeat(39)), double, "1e39"),
        ("0.1000000000000000055511151231257827021181583404541015625", double, "0.1"),
        ("1.000000000000000056e-01", decimal16, "0.1000000000000000056"),
        ("1.2345678901234568e-7", double, "1.2345678901234568e-7"),
        ("1.2345678901234569E-7", decimal16, "0.00000012345678901234569"),
        ("9.007199254740993E+15", decimal8, "9007199254740993"),
        ("1.000000000000000053e+300", double, "1e300"),
        ("-1.2345678901234567891e-7", decimal16, "-0.00000012345678901234567891"),
        ("1.2345678901234567891E+21", decimal16, "1234567890123456789100"),
        (&format!("0.{nines}0"), decimal16, &format!("0.{nines}")),
        (&format!("{tiny}0"), double, "1e-38"),
        ("1E+2", double, "100.0"),
        ("-2.5e-300", double, "-2.5e-300"),
    ];
    for (text, type_id, expected) in cases {
        let variants = parse(&[text]).unwrap();
        assert_eq!((encoded(&variants, 0).1[0] >> 2, printed(&variants)[0].as_str()), (type_id, expected), "{text}");
    }
}

#[test]
fn bad_json_is_refused_with_its_place() {
    let cases = [
        ("", "byte 0: expected a value"),
        ("{\"a\" 1}", "byte 5: expected ':'"),
        ("{\"a\":1,}", "byte 7: expected a key"),
        ("[1,]", "byte 3: expected a value"),
        ("[1 2]", "byte 3: expected ',' or ']'"),
        ("1 2", "byte 2: more text"),
        ("1\0", "byte 1: more text"),
        ("01", "leading zero"),
        ("[1, 340282366920938463463374607431768211455]", "byte 4 would lose digits"),
        ("-3.141592653589793238462643383279502884197", "byte 0 would lose digits"),
        ("340282366920938463463374607431768211456", "would lose digits"),
        ("1.2345678901234567891e-30", "would lose digits"),
        ("1.2345678901234567891e300", "would lose digits"),
        ("1.", "byte 2: expected a digit"),
        ("-", "byte 1: expected a digit"),
        ("NaN", "expected a value"),
        ("1e309", "beyond the range"),
        ("\"a", "not closed"),
        ("\"a\tb\"", "byte 2: a control character"),
        (r#""\x""#, "unknown escape"),
        (r#""\u12""#, "four hex digits"),
        (r#""\ud83d""#, "lone surrogate"),
        (r#""\ude00\ud83d""#, "lone surrogate"),
        (r#"{"a":1,"b":2,"\u0061":3}"#, "duplicate key \"a\""),
    ];
    for (text, expected) in cases {
        let error = parse(&["{}", text]).unwrap_err().to_string();
        assert!(error.starts_with("row 2: ") && error.contains(expected), "{text}: {error}");
    }
}

#[test]
fn a_bad_row_leaves_no_trace_in_the_next() {
    let texts = strings(&[r#"{"a":[{"b":"a string of some length","#, r#"{"c":"\ud83d\ude00"}"#]);
    let variants = call("try_parse_json", &texts, None).unwrap();
    assert_eq!(printed(&variants), ["NULL", r#"{"c":"😀"}"#]);
    assert_eq!(encoded(&variants, 1), encoded(&parse(&[r#"{"c":"😀"}"#]).unwrap(), 0));
}

#[test]
fn wide_containers_get_wider_tables() {
    for count in [255, 256, 257, 70_000] {
        let object: Json = (0..count).map(|index| (format!("key {index}"), index)).collect();
        // The object comes twice, as a batch forgets its names once there are too many.
        let documents = [object.clone(), (0..count).collect(), object];
        let variants = parse(&documents.each_ref().map(Json::to_string)).unwrap();
        for (row, document) in documents.iter().enumerate() {
            assert!(second_opinion(&encoded(&variants, row)) == *document, "{count} members, row {row}");
        }
    }
}

#[test]
fn rows_of_one_shape_share_a_dictionary_of_their_own_names() {
    let variants = parse(&[r#"{"first":1,"second":2}"#, r#"{"other":1}"#, r#"{"first":"x","second":[]}"#]).unwrap();
    let views = variants.as_struct().column(0).as_binary_view().views();
    assert_eq!(views[0], views[2]);
    assert_eq!(encoded(&variants, 1).0, b"\x11\x01\x00\x05other");
}

#[test]
fn depth_and_size_have_limits() {
    let nested = |depth| "[".repeat(depth) + &"]".repeat(depth);
    assert_eq!(printed(&parse(&[nested(128)]).unwrap()), [nested(128)]);
    for depth in [129, 1_000_000] {
        assert!(parse(&[nested(depth)]).unwrap_err().to_string().contains("at most 128 deep"));
    }
    let huge = strings(&["x".repeat(128 << 20)]);
    let error = variant::cast(&huge, &variant::data_type(), variant::CastMode::Strict, "UTC").unwrap_err();
    assert!(error.to_string().contains("at most 128 MiB"));
}
