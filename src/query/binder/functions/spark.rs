//! The functions that only Spark has, or that are short for something else. They are listed as in [`super::catalog`].

use super::catalog::Planning::{Aggregate, Ours, Routine, Sql, Try};
use super::catalog::{Function, Nulls, Planning, STRICT, functions};
use super::{calendar, json, lambdas, numerals, regexes, reshaping, rounding, spark_text};
use crate::binder::routines::Routine as R;
use arrow::datatypes::DataType::{Date32, Float64, Int8, Int64, Null, Utf8View};

const CASTS: Planning = Ours(|binder, name, args| binder.expand(&format!("CAST(a AS {name})"), args));

functions! {
    "equal_null" ("value, value") Sql(&["a <=> b"]);
    "isnull" ("value") Sql(&["a IS NULL"]);
    "isnotnull" ("value") Sql(&["a IS NOT NULL"]);
    "like" ("string, string") Sql(&["a LIKE b"]);
    "ilike" ("string, string") Sql(&["a ILIKE b"]);
    "nullifzero" ("number") Sql(&["nullif(a, 0)"]);
    "zeroifnull" ("number") Sql(&["coalesce(a, 0)"]);
    "raise_error" ("string") Routine(R::RAISE_ERROR, || Null);
    "assert_true" ("boolean, string?")
        Sql(&["assert_true(a, 'assert_true: the condition is not true')", "IF(a, NULL, raise_error(b))"]);
    "current_catalog" ("") Ours(spark_text::session_name);
    "current_database current_schema" ("") Ours(spark_text::session_name);
    "current_user session_user user" ("") Ours(spark_text::session_name);
    "current_timezone" ("") Ours(spark_text::session_name);

    "boolean" ("value") CASTS;
    "tinyint" ("value") CASTS;
    "smallint" ("value") CASTS;
    "int" ("value") CASTS;
    "bigint" ("value") CASTS;
    "float" ("value") CASTS;
    "double" ("value") CASTS;
    "string" ("value") CASTS;
    "binary" ("value") CASTS;
    "timestamp" ("value") CASTS;
    "decimal" ("value") Sql(&["CAST(a AS DECIMAL(10, 0))"]);

    "positive" ("number | interval") Sql(&["+a"]);
    "negative" ("number | interval") Sql(&["-a"]);
    "mod" ("number, number") Sql(&["a % b"]);
    "pmod" ("number, number") Sql(&["IF(a % b < 0, (a % b + b) % b, a % b)"]);
    "div" ("number, number") Ours(numerals::bind);
    "try_add" ("any, any") Try(&["a + b"]);
    "try_subtract" ("any, any") Try(&["a - b"]);
    "try_multiply" ("any, any") Try(&["a * b"]);
    "try_divide" ("number, number") Ours(numerals::bind);
    "try_mod" ("number, number") Try(&["a % nullif(b, 0)"]);
    "bround" ("number, digits?") Ours(rounding::bind);
    "rint" ("double") Sql(&["bround(a)"]);
    "e" ("") Sql(&["2.718281828459045e0"]);
    "expm1" ("double") STRICT;
    "log1p" ("double") Routine(R::LOG_ONE_PLUS, || Float64);
    "hypot" ("double, double") STRICT;
    "sec" ("double") Sql(&["1e0 / cos(a)"]);
    "csc" ("double") Sql(&["1e0 / sin(a)"]);
    "width_bucket" ("double, double, double, integer") Routine(R::WIDTH_BUCKET, || Int64);
    "randn" ("") Sql(&["sqrt(-2e0 * ln(1e0 - random())) * cos(2e0 * pi() * random())"]);
    "uniform" ("number, number") Ours(numerals::bind);

    "bitwise_not" ("bits") Sql(&["a ^ cast_to_type(-1, a)"]);
    "bit_count" ("bits") Sql(&["length(replace(bin(a), '0', ''))"]);
    "bit_get getbit" ("bits, integer") Routine(R::GET_BIT, || Int8);
    "shiftleft" ("bits, small") Sql(&["a << CAST(b AS INT)"]);
    "shiftright" ("bits, small") Sql(&["a >> CAST(b AS INT)"]);
    "shiftrightunsigned" ("bits, small") Routine(R::SHIFT_UNSIGNED, || Int64);
    "bitmap_bit_position" ("integer") Sql(&["IF(a > 0, (a - 1) % 32768, -(a % 32768))"]);
    "bitmap_bucket_number" ("integer") Sql(&["IF(a > 0, 1 + (a - 1) / 32768, a / 32768)"]);
    "bitmap_count" ("bytes") Ours(|binder, name, args| binder.builtin(name, vec![binder.call("binary", args)?]));
    "bin" ("integer") STRICT;
    "hex" ("bytes | integer") Ours(spark_text::bind);
    "unhex" ("string") STRICT;
    "conv" ("string, base, base | integer, base, base") Routine(R::CONVERT_BASE, || Utf8View);
    "format_number" ("number, small") Ours(numerals::bind);

    "char" ("integer") Sql(&["IF(a < 0, '', chr(a % 256))"]);
    "space" ("count") Sql(&["repeat(' ', a)"]);
    "elt" ("integer, string, string...") Ours(spark_text::bind);
    "locate" ("string, string, integer?") Sql(&[
        "strpos(b, a)",
        "CASE WHEN a || b IS NULL OR c IS NULL THEN NULL WHEN c < 1 OR c > length(b) + 1 THEN 0 \
         ELSE coalesce(nullif(strpos(substr(b, c), a), 0) + c - 1, 0) END",
    ]);
    "mask" ("string, letter?, letter?, letter?, letter?") Ours(spark_text::bind);
    "format_string printf" ("format, formatted...") Planning::DataFusion(Nulls::FromFirst);
    "soundex" ("string") STRICT;
    "luhn_check" ("string") STRICT;
    "split" ("string, regex, integer?") Ours(regexes::bind);
    "regexp_extract" ("string, regex, count?") Ours(regexes::bind);
    "regexp_extract_all" ("string, regex, count?") Ours(regexes::bind);
    "regexp_substr" ("string, regex") Sql(&["nullif(regexp_extract(a, b, 0), '')"]);
    "base64" ("bytes") Sql(&["encode(a, 'base64')"]);
    "unbase64" ("string") Sql(&["decode(a, 'base64')"]);
    "to_binary" ("string, encoding?") Ours(spark_text::bind);
    "try_to_binary" ("string, encoding?") Try(&["to_binary(a)", "to_binary(a, b)"]);
    "is_valid_utf8" ("bytes") Sql(&["CASE WHEN a IS NOT NULL THEN TRY_CAST(a AS STRING) IS NOT NULL END"]);
    "validate_utf8" ("bytes") Sql(&["CAST(a AS STRING)"]);
    "try_validate_utf8" ("bytes") Sql(&["TRY_CAST(a AS STRING)"]);
    "make_valid_utf8" ("bytes") Routine(R::VALID_TEXT, || Utf8View);
    "url_encode" ("string") STRICT;
    "url_decode" ("string") STRICT;
    "try_url_decode" ("string") Try(&["url_decode(a)"]);
    "parse_url" ("url, url_part, string?") STRICT;
    "try_parse_url" ("url, url_part, string?") Try(&["parse_url(a, b)", "parse_url(a, b, c)"]);
    "crc32" ("bytes") STRICT;
    "sha1 sha" ("bytes") STRICT;
    "sha2" ("bytes, integer") Sql(&[
        "encode(CASE b WHEN 224 THEN sha224(a) WHEN 384 THEN sha384(a) WHEN 512 THEN sha512(a) \
         WHEN 256 THEN sha256(a) WHEN 0 THEN sha256(a) END, 'hex')",
    ]);

    "add_months" ("datetime, integer") Sql(&["CAST(CAST(a AS DATE) + INTERVAL '1 month' * b AS DATE)"]);
    "months_between" ("datetime, datetime, boolean?") Ours(calendar::bind);
    "last_day" ("datetime") Sql(&["CAST(date_trunc('month', CAST(a AS DATE)) + INTERVAL '1 month' AS DATE) - 1"]);
    "next_day" ("datetime, weekday") Routine(R::NEXT_DAY, || Date32);
    "weekday" ("datetime") Sql(&["date_part('isodow', a) - 1"]);
    "dayname" ("datetime") Sql(&["date_format(a, 'EEE')"]);
    "monthname" ("datetime") Sql(&["date_format(a, 'MMM')"]);
    "unix_date" ("datetime") Sql(&["CAST(a AS DATE) - DATE '1970-01-01'"]);
    "date_from_unix_date" ("integer") Sql(&["DATE '1970-01-01' + a"]);
    "unix_seconds" ("datetime") Sql(&["unix_timestamp(a)"]);
    "unix_millis" ("datetime") Sql(&["(unix_micros(a) - pmod(unix_micros(a), 1000)) / 1000"]);
    "unix_micros" ("datetime") Ours(calendar::bind);
    "timestamp_seconds" ("number") Sql(&["CAST(a AS TIMESTAMPTZ)"]);
    "to_timestamp_ltz" ("datetime, pattern?")
        Sql(&["CAST(a AS TIMESTAMPTZ)", "CAST(to_timestamp(a, b) AS TIMESTAMPTZ)"]);
    "try_to_timestamp" ("datetime, pattern? | number") Try(&["to_timestamp(a)", "to_timestamp(a, b)"]);
    "from_utc_timestamp" ("datetime, zone") Sql(&["convert_timezone('UTC', b, a)"]);
    "to_utc_timestamp" ("datetime, zone") Sql(&["convert_timezone(b, 'UTC', a)"]);
    "convert_timezone" ("zone, datetime | zone, zone, datetime")
        Sql(&["CAST(b AS TIMESTAMPTZ) AT TIME ZONE a", "(CAST(c AS TIMESTAMP) AT TIME ZONE a) AT TIME ZONE b"]);
    "make_timestamp_ntz" ("integer, small, small, small, small, number") Ours(calendar::bind);
    "make_timestamp" ("integer, small, small, small, small, number, zone?") Ours(calendar::bind);
    "make_timestamp_ltz" ("integer, small, small, small, small, number, zone?") Ours(calendar::bind);
    "try_make_timestamp_ntz" ("integer, small, small, small, small, number") Ours(calendar::bind);
    "try_make_timestamp" ("integer, small, small, small, small, number, zone?") Ours(calendar::bind);
    "try_make_timestamp_ltz" ("integer, small, small, small, small, number, zone?") Ours(calendar::bind);
    "make_interval" ("integer?, integer?, integer?, integer?, integer?, integer?, number?") Ours(calendar::bind);
    "try_make_interval" ("integer?, integer?, integer?, integer?, integer?, integer?, number?") Ours(calendar::bind);
    "make_ym_interval" ("integer?, integer?") Ours(calendar::bind);
    "make_dt_interval" ("integer?, integer?, integer?, number?") Ours(calendar::bind);

    "get" ("array, integer") Sql(&["CASE WHEN b >= 0 AND b < size(a) THEN a[b + 1] END"]);
    "slice" ("array, integer, integer") Ours(reshaping::bind);
    "array_insert" ("items, count, item") Ours(reshaping::bind);
    "sort_array" ("items, boolean?") Sql(&[
        "sort_array(a, true)",
        "CASE WHEN b THEN array_sort(a, 'ASC', 'NULLS FIRST') WHEN NOT b THEN array_sort(a, 'DESC', 'NULLS LAST') END",
    ]);
    "sequence" ("count, count, count? | datetime, datetime, interval?") Ours(reshaping::bind);
    "map_concat" ("map, map...") Ours(reshaping::bind);
    "map_contains_key" ("map, any") Sql(&["array_contains(map_keys(a), b)"]);
    "map_from_entries" ("entries") Ours(reshaping::bind);
    "str_to_map" ("string, regex?, regex?") Sql(&[
        "str_to_map(a, ',', ':')",
        "str_to_map(a, b, ':')",
        "map_from_entries(transform(split(a, b), pair -> (split(pair, c, 2)[1], split(pair, c, 2)[2])))",
    ]);

    "transform" ("array, lambda") Ours(lambdas::missing);
    "filter" ("array, lambda") Ours(lambdas::missing);
    "exists" ("array, lambda") Ours(lambdas::missing);
    "forall" ("array, lambda") Ours(lambdas::missing);
    "aggregate reduce" ("array, value, lambda, lambda?") Ours(lambdas::missing);
    "zip_with" ("array, array, lambda") Ours(lambdas::missing);
    "map_filter" ("map, lambda") Ours(lambdas::missing);
    "transform_keys" ("map, lambda") Ours(lambdas::missing);
    "transform_values" ("map, lambda") Ours(lambdas::missing);
    "map_zip_with" ("map, map, lambda") Ours(lambdas::missing);

    "get_json_object" ("json, path") Ours(json::bind);
    "json_keys json_object_keys" ("json") Ours(json::bind);
    "json_array_length" ("json") Ours(json::bind);
    "from_json" ("json, schema") Ours(json::bind);
    "to_variant_object" ("value") Sql(&["CAST(a AS VARIANT)"]);

    "count_if" ("boolean") Aggregate;
    "max_by" ("value, any") Aggregate;
    "min_by" ("value, any") Aggregate;
    "mode" ("any") Aggregate;
    "percentile_disc" ("number, fraction") Aggregate;
    "approx_percentile percentile_approx" ("number, fraction, nth?") Aggregate;
    "skewness" ("double") Aggregate;
    "kurtosis" ("double") Aggregate;
    "try_sum" ("number") Aggregate;
    "try_avg" ("number") Aggregate;
    "schema_of_variant_agg" ("variant") Aggregate;
}
