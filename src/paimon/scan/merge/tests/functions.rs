//! The aggregate functions, above all where they go beyond the Java release that the interop tests run.

use boathouse_base::error::Result;
use proptest::collection::{btree_set, vec};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use roaring::RoaringBitmap;
use serde_json::{Value as Json, json};

use super::super::value::{Float, Value};
use super::super::{INSERT, TOMBSTONE};
use super::Table;

/// `{"decimal": unscaled}` is a decimal.
fn value(json: &Json) -> Value {
    match json {
        Json::Null => Value::Null,
        Json::Bool(value) => Value::Boolean(*value),
        Json::Number(number) => number.as_i64().map_or(Value::Float(Float(number.as_f64().unwrap())), Value::Integer),
        Json::String(text) => Value::Bytes(text.clone().into()),
        Json::Array(items) => Value::List(items.iter().map(value).collect()),
        Json::Object(_) => Value::Decimal(json["decimal"].as_i64().unwrap().into()),
    }
}

/// `function` is a name, followed by any of its options as `NAME=VALUE`.
fn fold(function: &str, data_type: Json, changes: impl IntoIterator<Item = (i8, Value)>) -> Result<Value> {
    let options = format!("aggregate-function={function}");
    let options = options.split(' ').filter_map(|option| option.split_once('='));
    let options: Vec<_> = options.map(|(key, value)| (format!("fields.a.{key}"), value)).collect();
    let options = options.iter().map(|(key, value)| (key.as_str(), *value)).chain([("merge-engine", "aggregation")]);
    let rows = changes.into_iter().zip(0..).map(|((kind, value), sequence)| {
        vec![Value::Integer(0), value, Value::Integer(sequence), Value::Integer(kind.into())]
    });
    let table = Table::new(&[("a", data_type)], &options.collect::<Vec<_>>());
    Ok(table.merge(vec![vec![rows.collect()]], &[1])?.remove(0).remove(0))
}

/// `{"retract": value}` is a retraction.
fn fold_json(function: &str, data_type: &Json, changes: &Json) -> Result<Value> {
    let change =
        |json: &Json| json.get("retract").map_or_else(|| (INSERT, value(json)), |json| (TOMBSTONE, value(json)));
    fold(function, data_type.clone(), changes.as_array().unwrap().iter().map(change))
}

fn pair(first: &str, second: &str) -> Json {
    json!({"type": "ROW", "fields": [{"id": 10, "name": "x", "type": first}, {"id": 11, "name": "y", "type": second}]})
}

#[test]
fn each_function_gives_javas_value() {
    let (nested, numbers) =
        (json!({"type": "ARRAY", "element": pair("INT", "INT")}), json!({"type": "ARRAY", "element": "INT"}));
    let timed = json!({"type": "MAP", "key": "INT", "value": pair("INT", "STRING")});
    let decimal = |unscaled: i64| json!({"decimal": unscaled});
    let cases = json!([
        ["sum", "TINYINT", [127, 1], -128],
        ["sum", "DOUBLE", [{"retract": 1.5}, null], -1.5],
        ["sum", "DECIMAL(3, 1)", [decimal(999), decimal(1)], null],
        ["product", "DECIMAL(5, 2)", [decimal(-125), decimal(50)], decimal(-63)],
        ["product", "DECIMAL(5, 2)", [decimal(300), {"retract": decimal(200)}], decimal(150)],
        ["product", "INT", [{"retract": 2}, -7, {"retract": 2}], -3],
        ["first_value", "INT", [null, 1], null],
        ["first_not_null_value", "INT", [null, 1, 2], 1],
        ["listagg list-agg-delimiter=;", "STRING", [" ", "a", "", null, "a"], "a;a"],
        ["listagg distinct=true", "STRING", ["a,b", "b,c,,c"], "a,b,c"],
        ["collect", numbers, [[1, null], [1, 2], {"retract": [1, null]}], [1, 2]],
        ["collect distinct=true", numbers, [[2, 2, 1], null], [2, 1]],
        ["merge_map_with_keytime", timed,
            [[[1, [1, "b"]], [2, [1, "b"]], [3, [1, "b"]]], [[1, [2, "b"]], [2, [2, "c"]], [3, null], [4, [2, null]]]],
            [[1, [1, "b"]], [2, [2, "c"]]]],
        ["nested_update count-limit=2", nested, [[[1, 1], null], [[1, 2], [1, 3]]], [[1, 1], [1, 2]]],
        ["nested_update nested-key=x count-limit=1", nested, [[[1, 1]], [[2, 2], [1, 3]]], [[1, 3]]],
        ["nested_update nested-key=x nested-sequence-field=y", nested, [[[1, 5], [2, 5]], [[1, 4], [2, 6]]], [[1, 5], [2, 6]]],
        ["nested_update nested-key=x nested-key-null-strategy=IGNORE", nested, [[[null, 1]], [[1, 1]]], [[1, 1]]],
        ["nested_partial_update nested-key=x", nested, [[[1, 1], [2, 1]], [[1, null], [2, 2]]], [[1, 1], [2, 2]]],
    ]);
    for case in cases.as_array().unwrap() {
        assert_eq!(fold_json(case[0].as_str().unwrap(), &case[1], &case[2]).unwrap(), value(&case[3]), "{case}");
    }
}

#[test]
fn a_failure_names_the_column_and_the_function() {
    let nested = json!({"type": "ARRAY", "element": pair("INT", "INT")});
    let cases = json!([
        ["sum sum.fail-on-overflow=true", "TINYINT", [127, 1], "128 is too large for TINYINT"],
        ["product", "INT", [1, {"retract": 0}], "divides by zero"],
        ["max", "INT", [1, {"retract": 1}], "'fields.a.ignore-retract' = 'true'"],
        ["rbm64", "BYTES", ["a", "b"], "binary format"],
        ["nested_update nested-key=x nested-key-null-strategy=error", nested, [[], [[null, 1]]], "holds NULL"],
    ]);
    for case in cases.as_array().unwrap() {
        let error = fold_json(case[0].as_str().unwrap(), &case[1], &case[2]).unwrap_err().to_string();
        assert!(
            error.starts_with("column 'a', aggregate function") && error.contains(case[3].as_str().unwrap()),
            "{error}"
        );
    }
}

fn union(function: &str, values: impl IntoIterator<Item = Vec<u8>>) -> Result<Vec<u8>> {
    let union = fold(function, json!("BYTES"), values.into_iter().map(|bytes| (INSERT, Value::Bytes(bytes))))?;
    Ok(union.bytes().unwrap().into())
}

/// A bitmap or a sketch of one number.
fn singleton(function: &str, number: u32) -> Vec<u8> {
    let hash = u64::from(number + 1).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    let mut bytes = Vec::new();
    match function {
        "rbm32" => RoaringBitmap::from([number]).serialize_into(&mut bytes).unwrap(),
        "rbm64" => {
            let leaf = [4, 0, 0, 0, 0, 0, (number % 3) as u8, 0, (number % 2) as u8, 0, 0, 0, 0, 0, 0, 0, 0, 0];
            let table = [1, 0, 0, 0, 0xfe, 1, 0, 0, 0, 1, 2, 1, 0, 0, 0, (number / 6) as u8, 0];
            bytes = [&[1, 1, 0, 0, 0, 0, 0, 0, 0][..], &leaf, &table].concat();
        }
        "hll_sketch" => {
            bytes = [[2, 1, 7, 8], [3, 8, 1, 0], ((number % 20 + 1) << 26 | (hash >> 38) as u32).to_le_bytes()].concat()
        }
        _ => bytes = [[1, 3, 3, 0, 0, 0x3a, 0xcc, 0x93], (hash >> 1).to_le_bytes()].concat(),
    }
    bytes
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 200, ..ProptestConfig::default() })]

    #[test]
    fn unions_read_what_they_write_and_survive_damage(
        function in prop::sample::select(vec!["rbm32", "rbm64", "hll_sketch", "theta_sketch"]),
        numbers in btree_set(0_u32..90, 4..60),
        edits in vec((prop_oneof![0_usize..48, any::<usize>()], any::<u8>()), 1..4),
    ) {
        let singletons: Vec<_> = numbers.iter().map(|number| singleton(function, *number)).collect();
        let (left, right) = singletons.split_at(singletons.len() / 2);
        let mut whole = union(function, singletons.clone()).unwrap();
        let halves = [right, left].map(|half| union(function, half.to_vec()).unwrap());
        prop_assert_eq!(&union(function, halves).unwrap(), &whole);
        prop_assert_ne!(&union(function, left.to_vec()).unwrap(), &whole);

        let length = whole.len();
        edits.into_iter().for_each(|(at, byte)| whole[at % length] = byte);
        let outcome = union(function, [whole.clone(), whole]);
        prop_assert!(outcome.as_ref().err().is_none_or(|error| error.to_string().contains("binary format")), "{outcome:?}");
    }
}
