//! The VARIANT kernels beside arrow-rs, on one batch of event documents: `cargo bench --bench variant`.
#![allow(clippy::unwrap_used)]

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, BinaryArray, DictionaryArray, Int32Array, StringArray, StructArray};
use boathouse_variant::{canonical, from_client, to_json, to_native};
use criterion::{Criterion, Throughput, criterion_group, criterion_main};
use parquet_variant::{Variant, VariantBuilder, VariantMetadata};
use parquet_variant_compute::json_to_variant;
use rand::prelude::*;

const ROWS: usize = 4064;
const WORDS: [&str; 12] =
    ["harbour", "oar", "lantern", "tide", "mooring", "keel", "jetty", "current", "fog", "rudder", "slipway", "gull"];

fn words(random: &mut StdRng, count: usize) -> String {
    (0..count).map(|_| *WORDS.choose(random).unwrap()).collect::<Vec<_>>().join(" ")
}

/// About 1.4 KB in 24 fields, half of which are named after one of ten sources.
fn event(random: &mut StdRng, id: usize) -> String {
    let source = random.random_range(0..10);
    let kind = ["click", "view", "purchase", "refund", "login"].choose(random).unwrap();
    let (cents, user, session) = (random.random_range(0..1_000_000), random.random::<u32>(), random.random::<u128>());
    let mut fields = vec![
        format!(r#""id":{id},"session":"{session:032x}","source":{source},"kind":"{kind}""#),
        format!(r#""at":{},"amount":{}.{:02}"#, 1_700_000_000_000 + id * 37, cents / 100, cents % 100),
        format!(r#""score":{:e},"is_test":{},"referrer":null"#, random.random::<f64>(), random.random::<bool>()),
        format!(r#""user":{{"id":{user},"name":"{}","place":{{"country":"NO","floor":{source}}}}}"#, words(random, 2)),
        format!(r#""tags":["{}","{}",{}]"#, words(random, 1), words(random, 1), random.random::<u16>()),
        format!(r#""note":"{}\n\"{}\" caf\u00e9 på {}""#, words(random, 12), words(random, 3), words(random, 12)),
    ];
    for field in 0..12 {
        let count = random.random_range(5..15);
        fields.push(format!(r#""s{source}_attr{field:02}":"{}""#, words(random, count)));
    }
    format!("{{{}}}", fields.join(","))
}

fn events() -> ArrayRef {
    let mut random = StdRng::seed_from_u64(1);
    Arc::new(StringArray::from_iter_values((0..ROWS).map(|id| event(&mut random, id))))
}

fn struct_of(metadata: ArrayRef, values: &BinaryArray) -> ArrayRef {
    Arc::new(StructArray::try_from(vec![("metadata", metadata), ("value", Arc::new(values.clone()) as _)]).unwrap())
}

fn rows(layout: &ArrayRef) -> impl Iterator<Item = (&[u8], &[u8])> {
    let child = |index| layout.as_struct().column(index).as_binary::<i32>().iter().flatten();
    child(0).zip(child(1))
}

/// Encodes the rows of `layout` against one unsorted dictionary, which unused names pad to `size_bytes`.
fn with_one_dictionary(layout: &ArrayRef, size_bytes: usize) -> (Vec<u8>, BinaryArray) {
    let names = rows(layout).flat_map(|(metadata, _)| VariantMetadata::new(metadata).iter().collect::<Vec<_>>());
    let (used, _) = VariantBuilder::new().with_field_names(names).with_value(Variant::Null).finish();
    let builder = || VariantBuilder::new().with_field_names(VariantMetadata::new(&used).iter());
    // The unused names come last, so the values are the same without them.
    let encode = |(metadata, value)| builder().with_value(Variant::new(metadata, value)).finish().1;
    let unused: Vec<_> =
        (0..size_bytes.saturating_sub(used.len()) / 20).map(|n| format!("unused_name_{n:06}")).collect();
    let (padded, _) = builder().with_field_names(unused.iter().map(String::as_str)).with_value(Variant::Null).finish();
    (padded, BinaryArray::from_iter_values(rows(layout).map(encode)))
}

fn json(criterion: &mut Criterion) {
    let events = events();
    let variants = from_client(&events, 1).unwrap();
    let theirs = from_client(&json_to_variant(&events).unwrap().into(), 1).unwrap();
    let meaning = |variants| to_json(&canonical(variants).unwrap()).unwrap();
    assert!(meaning(&variants) == meaning(&theirs));

    let mut group = criterion.benchmark_group("json");
    group.throughput(Throughput::Bytes(events.as_string::<i32>().values().len() as u64));
    group.bench_function("parse/boathouse", |bench| bench.iter(|| from_client(&events, 1).unwrap()));
    group.bench_function("parse/arrow-rs", |bench| bench.iter(|| json_to_variant(&events).unwrap()));
    group.bench_function("print/boathouse", |bench| bench.iter(|| to_json(&variants).unwrap()));
    group.finish();
}

fn validation(criterion: &mut Criterion) {
    let variants = from_client(&events(), 1).unwrap();
    let own_names = to_native(&variants).unwrap();
    let mut group = criterion.benchmark_group("validate");
    group.throughput(Throughput::Elements(ROWS as u64));
    group.bench_function("struct/arrow-rs", |bench| {
        bench.iter(|| assert!(rows(&own_names).all(|(metadata, value)| Variant::try_new(metadata, value).is_ok())));
    });
    let mut measure = |name: &str, layout: &ArrayRef| {
        assert!(to_json(&from_client(layout, 1).unwrap()).unwrap() == to_json(&variants).unwrap());
        group.bench_function(name, |bench| bench.iter(|| from_client(layout, 1).unwrap()));
    };
    measure("struct/boathouse", &own_names);
    for (name, size_bytes) in [("1.7 KB", 1700), ("64 KB", 64_000)] {
        let (metadata, values) = with_one_dictionary(&own_names, size_bytes);
        let entries = Arc::new(BinaryArray::from_iter_values([&metadata]));
        let shared = DictionaryArray::new(Int32Array::from(vec![0; ROWS]), entries);
        measure(&format!("dictionary/{name}"), &struct_of(Arc::new(shared), &values));
        let repeated = BinaryArray::from_iter_values(vec![&metadata; ROWS]);
        measure(&format!("plain/{name}"), &struct_of(Arc::new(repeated), &values));
    }
    group.finish();
}

criterion_group!(benches, json, validation);
criterion_main!(benches);
