//! Every routine that a kernel can run, so that a worker can find it by name.

use std::sync::Arc;

use arrow::array::BooleanArray;
use boathouse_scalar::arithmetic::{Operator, negate};
use boathouse_scalar::floats::with_one_zero;
use boathouse_variant::{self as variant, CastMode};

use super::call::Run;
use super::expr::{arithmetic, keys, patterns, structs, variant_comparison};
use super::functions::{
    calendar, date_patterns, extract, json, lambdas, lists, maps, math, numerals, regexes, reshaping, rounding,
    searches, series, spark_text, sums, text, time, time_bins, variants,
};

macro_rules! routines {
    ($($name:ident = $run:expr;)*) => {
        #[allow(non_camel_case_types, clippy::upper_case_acronyms)]
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Routine {
            $($name),*
        }

        const ALL: &[(Routine, &str, Run)] = &[$((Routine::$name, stringify!($name), $run)),*];
    };
}

routines! {
    ADD = |call| arithmetic::compute(call, Operator::Add);
    SUBTRACT = |call| arithmetic::compute(call, Operator::Subtract);
    MULTIPLY = |call| arithmetic::compute(call, Operator::Multiply);
    DIVIDE = |call| arithmetic::compute(call, Operator::Divide);
    MODULO = |call| arithmetic::compute(call, Operator::Modulo);
    ARITHMETIC = arithmetic::chain;
    NEGATE = |call| negate(&call.array(0)?);
    SHIFT_LEFT = |call| arithmetic::shift(call, true);
    SHIFT_RIGHT = |call| arithmetic::shift(call, false);
    SQUARE_ROOT = math::square_roots;
    LOGARITHM = math::logarithms;
    INVERSE_COSH = math::inverse_cosh;
    INVERSE_SINH = math::inverse_sinh;
    RAISE = math::powers;
    ROUND_DIGITS = rounding::round;
    WIDEN = sums::widen;
    NARROW = sums::narrow;
    AVERAGE = sums::average;
    CAST = |call| variant::cast(&call.array(0)?, call.returns, CastMode::Strict, call.time_zone);
    TRY_CAST = |call| variant::cast(&call.array(0)?, call.returns, CastMode::Try, call.time_zone);
    IMPLICIT_CAST = |call| variant::cast(&call.array(0)?, call.returns, CastMode::Implicit, call.time_zone);
    CHECKED_CAST = |call| variant::refuse_unconverted(&call.array(1)?, call.returns).and_then(|()| call.array(0));
    ARROW_TYPE = |call| Ok(arrow::compute::cast(&call.array(0)?, call.returns)?);
    IMPLICIT_COMPARE = variant_comparison::compare_with_numbers;
    IMPLICIT_LOOKUP = variant_comparison::look_up_numbers;
    CANONICAL = |call| variant::canonical(&call.array(0)?);
    EQUALITY_KEY = keys::of_variants;
    POSITIVE_ZEROS = |call| with_one_zero(&call.array(0)?);
    INTERVAL_LENGTH = keys::interval_lengths;
    WHOLE_DAYS = keys::whole_days;
    TO_SORTABLE = keys::to_sortable;
    FROM_SORTABLE = keys::from_sortable;
    TO_BYTES = keys::to_bytes;
    FROM_BYTES = keys::from_bytes;
    WALL_CLOCK = |call| boathouse_scalar::cast(&call.array(0)?, call.returns, &call.constant_text(1)?);
    INSTANT = |call| boathouse_scalar::cast(&call.array(0)?, call.returns, &call.constant_text(1)?);
    PARSE_TIME = date_patterns::parse;
    FORMAT_TIME = date_patterns::format;
    FROM_EPOCH = time::from_epoch;
    TRUNCATE_TIME = time::truncate;
    BIN_TIME = time_bins::bin;
    YEAR = extract::extract;
    EXTRACT = extract::extract;
    REPLACE_TEXT = text::replace;
    EDIT_DISTANCE = text::edit_distances;
    FIND_TEXT = searches::text_positions;
    TRIM_START = |call| searches::trim(call, true, false);
    TRIM_END = |call| searches::trim(call, false, true);
    TRIM_BOTH = |call| searches::trim(call, true, true);
    HAS_ALL = |call| searches::has_elements(call, true);
    HAS_ANY = |call| searches::has_elements(call, false);
    BYTE_LENGTH = text::byte_lengths;
    JOIN_TEXT = text::join;
    LIKE = |call| patterns::match_each(call, false);
    ILIKE = |call| patterns::match_each(call, true);
    LIKE_PATTERN = patterns::like_patterns;
    SIMILAR_PATTERN = patterns::similar_patterns;
    REGEX_LIKE = regexes::like;
    REGEX_MATCH = regexes::groups;
    REGEX_COUNT = regexes::count;
    REGEX_POSITION = regexes::position;
    REGEX_REPLACE = regexes::replace;
    REGEX_EXTRACT = regexes::extract;
    REGEX_EXTRACT_ALL = regexes::extract_all;
    REGEX_SPLIT = regexes::split;
    MASK = spark_text::mask;
    VALID_TEXT = spark_text::valid_text;
    RAISE_ERROR = spark_text::raise_error;
    LOG_ONE_PLUS = numerals::log_one_plus;
    WIDTH_BUCKET = numerals::width_bucket;
    GET_BIT = numerals::get_bit;
    SHIFT_UNSIGNED = numerals::shift_unsigned;
    CONVERT_BASE = numerals::convert_base;
    GROUP_DIGITS = numerals::group_digits;
    MONTHS_BETWEEN = calendar::months_between;
    WHOLE_MONTHS = calendar::whole_months;
    NEXT_DAY = calendar::next_day;
    MAKE_TIMESTAMP = calendar::make_timestamp;
    MAKE_INTERVAL = calendar::make_interval;
    EPOCH_MICROS = |call| Ok(Arc::new(boathouse_scalar::time::ticks_of(&call.array(0)?)?));
    SLICE = reshaping::slice;
    SLICE_BETWEEN = reshaping::slice_between;
    INSERT_ELEMENT = reshaping::insert;
    MOST_FREQUENT = reshaping::most_frequent;
    FIND_BOOLEAN = lambdas::find_boolean;
    JSON_PATH = json::follow_path;
    JSON_MEMBER = json::member;
    FROM_JSON = json::from_json;
    JSON_DOCUMENT = json::read_document;
    JSON_KEYS = json::keys;
    JSON_LENGTH = json::length;
    EACH_ELEMENT = variants::each_element;
    MERGE_SCHEMAS = variants::merge_schemas;
    GET_FIELD = structs::field;
    TIME_SERIES = series::of_times;
    FIND_ELEMENTS = lists::find;
    FIRST_FROM = lists::first_from;
    MAP_OF_LISTS = maps::of_lists;
    ELEMENT_COUNT = lists::element_counts;
    POSITIONS = lists::positions;
    NULL_IF_EMPTY = lists::null_if_empty;
    ONLY_VALUE = lists::only_value;
    ALWAYS_TRUE = |call| Ok(Arc::new(BooleanArray::from(vec![true; call.row_count])));
    // Every kernel's result may be NULL and has one NaN, so this one need do nothing more.
    VALUE = |call| call.array(0);
    DRAWN = |call| call.array(0);
}

impl Routine {
    pub fn named(name: &str) -> Option<Self> {
        ALL.iter().find(|(_, own, _)| own.eq_ignore_ascii_case(name)).map(|(routine, ..)| *routine)
    }

    pub fn name(self) -> String {
        ALL[self as usize].1.to_ascii_lowercase()
    }

    pub fn run(self) -> Run {
        ALL[self as usize].2
    }
}
