//! Every function that SQL can call: its names, its parameters, and what plans it.
//!
//! A function of DataFusion's exists only if it is listed here. [`super::parameters`] explains the words of a form.

use std::collections::HashMap;
use std::sync::LazyLock;

use arrow::datatypes::DataType;
use boathouse_base::error::Result;

use super::{general, lists, maps, math, regexes, reshaping, rounding, series, text, time, variants};
use crate::binder::context::{Binder, Typed};

/// Which arguments make the result NULL by being NULL.
#[derive(Clone, Copy, Debug)]
pub enum Nulls {
    FromAny,
    FromFirst,
    /// The function decides.
    Own,
}

#[derive(Clone, Copy)]
pub enum Planning {
    /// By DataFusion's function of the first name.
    DataFusion(Nulls),
    /// It is given the first name, and arguments that fit a form.
    Ours(fn(&Binder<'_>, &str, Vec<Typed>) -> Result<Typed>),
    /// As an expression in which `a`, `b` and so on are the arguments. There is one for each number of them.
    Sql(&'static [&'static str]),
    /// Likewise, with NULL where its last step fails.
    Try(&'static [&'static str]),
    /// By a routine that takes the arguments as they are, and returns this type.
    Routine(crate::binder::routines::Routine, fn() -> DataType),
    Aggregate,
    Window,
}

pub struct Function {
    /// Separated by spaces.
    pub(super) names: &'static str,
    /// Separated by ` | `.
    pub forms: &'static str,
    pub planning: Planning,
}

impl Function {
    pub fn name(&self) -> &'static str {
        self.names.split(' ').next().unwrap_or_default()
    }

    /// The one of `templates` for a call with so many arguments.
    pub fn template(&self, templates: &[&'static str], count: usize) -> &'static str {
        let least = self.forms.split(" | ").map(super::parameters::needed_count).min().unwrap_or(0);
        templates.get(count.saturating_sub(least)).or(templates.last()).unwrap_or(&"NULL")
    }

    pub fn named(name: &str) -> Option<&'static Self> {
        BY_NAME.get(name).copied()
    }

    pub fn all_names() -> impl Iterator<Item = &'static str> {
        BY_NAME.keys().copied()
    }
}

static BY_NAME: LazyLock<HashMap<&str, &Function>> = LazyLock::new(|| {
    FUNCTIONS
        .iter()
        .chain(super::spark::FUNCTIONS)
        .flat_map(|function| function.names.split(' ').map(move |name| (name, function)))
        .collect()
});

/// A row of SHOW FUNCTIONS.
pub struct FunctionInfo {
    pub name: &'static str,
    pub kind: &'static str,
    pub parameters: &'static str,
}

/// One for each name and form, by name.
pub fn list_functions() -> Vec<FunctionInfo> {
    let mut rows = Vec::new();
    for (name, function) in BY_NAME.iter() {
        let kind = match function.planning {
            Planning::Aggregate => "aggregate",
            Planning::Window => "window",
            _ => "scalar",
        };
        rows.extend(function.forms.split(" | ").map(|parameters| FunctionInfo { name, kind, parameters }));
    }
    rows.sort_by_key(|row| row.name);
    rows
}

macro_rules! functions {
    ($($names:literal ($forms:literal) $planning:expr;)*) => {
        pub(super) const FUNCTIONS: &[Function] = &[$(Function { names: $names, forms: $forms, planning: $planning }),*];
    };
}

use Planning::{Aggregate, Ours, Window};
pub(super) use functions;

pub(super) const STRICT: Planning = Planning::DataFusion(Nulls::FromAny);
const STRICT_IN_FIRST: Planning = Planning::DataFusion(Nulls::FromFirst);
const TAKES_NULLS: Planning = Planning::DataFusion(Nulls::Own);

functions! {
    "coalesce nvl ifnull" ("value, value...") Ours(|binder, _, args| binder.coalesce(args));
    "if iff" ("boolean, value, value") Ours(general::choose);
    "nvl2" ("value, value, value") Ours(general::choose);
    "nullif" ("value, value") Ours(general::choose);
    "greatest" ("any, any...") Ours(general::extreme);
    "least" ("any, any...") Ours(general::extreme);
    "typeof" ("value") Ours(general::describe);
    "arrow_typeof" ("value") Ours(general::describe);
    "version" ("") Ours(general::native);
    "arrow_field" ("any") Ours(general::native);
    "arrow_metadata" ("any, name?") Ours(general::native);
    "with_metadata" ("any, name, name...") Ours(general::native);
    "arrow_cast" ("any, arrow_type") Ours(general::cast);
    "arrow_try_cast" ("any, arrow_type") Ours(general::cast);
    "cast_to_type" ("any, any") Ours(general::cast);
    "try_cast_to_type" ("any, any") Ours(general::cast);
    "random rand" ("") Ours(general::native);
    "uuid" ("") Ours(general::native);

    "abs" ("number") STRICT;
    "signum sign" ("double") STRICT;
    "round" ("number, digits?") Ours(rounding::bind);
    "trunc" ("number, digits? | datetime, unit") Ours(rounding::bind);
    "ceil ceiling" ("number") Ours(rounding::bind);
    "floor" ("number") Ours(rounding::bind);
    "sqrt" ("double") Ours(math::bind);
    "power pow" ("double, double") Ours(math::bind);
    "ln" ("double") Ours(math::bind);
    "log2" ("double") Ours(math::bind);
    "log10" ("double") Ours(math::bind);
    "log" ("double, double?") Ours(math::bind);
    "pi" ("") Ours(math::bind);
    "exp" ("double") STRICT;
    "cbrt" ("double") STRICT;
    "sin" ("double") STRICT;
    "cos" ("double") STRICT;
    "tan" ("double") STRICT;
    "cot" ("double") STRICT;
    "asin" ("double") STRICT;
    "acos" ("double") STRICT;
    "atan" ("double") STRICT;
    "atan2" ("double, double") STRICT;
    "sinh" ("double") STRICT;
    "cosh" ("double") STRICT;
    "tanh" ("double") STRICT;
    "asinh" ("double") Ours(math::bind);
    "acosh" ("double") Ours(math::bind);
    "atanh" ("double") STRICT;
    "degrees" ("double") STRICT;
    "radians" ("double") STRICT;
    "isnan" ("double") STRICT;
    "iszero" ("double") STRICT;
    "nanvl" ("double, double") Ours(math::bind);
    "factorial" ("integer") STRICT;
    "gcd" ("integer, integer") STRICT;
    "lcm" ("integer, integer") STRICT;

    "concat" ("any, any...") Ours(text::concat);
    "concat_ws" ("string, any, any...") Ours(text::concat);
    "character_length length char_length len" ("bytes") Ours(text::length);
    "octet_length" ("bytes") Ours(text::length);
    "bit_length" ("bytes") Ours(text::length);
    "replace" ("string, string, string") Ours(text::bind);
    "position" ("string, string") Ours(text::bind);
    "starts_with startswith" ("string, string") Ours(text::bind);
    "reverse" ("string | array") Ours(text::bind);
    "ascii" ("string") STRICT;
    "chr" ("integer") STRICT;
    "lower lcase" ("string") STRICT;
    "upper ucase" ("string") STRICT;
    "initcap" ("string") STRICT;
    "btrim trim" ("string, string?") Ours(text::bind);
    "ltrim" ("string, string?") Ours(text::bind);
    "rtrim" ("string, string?") Ours(text::bind);
    "left" ("string, integer") STRICT;
    "right" ("string, integer") STRICT;
    "lpad" ("string, count, string?") Ours(text::bind);
    "rpad" ("string, count, string?") Ours(text::bind);
    "repeat" ("string, count") STRICT;
    "substr substring" ("string, integer, integer?") STRICT;
    "substr_index substring_index" ("string, string, integer") STRICT;
    "split_part" ("string, string, integer") STRICT;
    "overlay" ("string, string, integer, integer?") STRICT;
    "translate" ("string, string, string") STRICT;
    "strpos instr" ("string, string") Ours(text::bind);
    "contains" ("string, string") STRICT;
    "ends_with endswith" ("string, string") STRICT;
    "find_in_set" ("string, string") STRICT;
    "levenshtein" ("string, string") Ours(text::bind);
    "to_hex" ("integer") STRICT;
    "encode" ("bytes, encoding") Ours(text::bind);
    "decode" ("bytes, encoding") Ours(text::bind);
    "digest" ("bytes, algorithm") STRICT;
    "md5" ("bytes") STRICT;
    "sha224" ("bytes") STRICT;
    "sha256" ("bytes") STRICT;
    "sha384" ("bytes") STRICT;
    "sha512" ("bytes") STRICT;
    "regexp_like regexp rlike" ("string, regex, flags?") Ours(regexes::bind);
    "regexp_match" ("string, regex, flags?") Ours(regexes::bind);
    "regexp_replace" ("string, regex, string, flags?") Ours(regexes::bind);
    "regexp_count" ("string, regex, integer?, flags?") Ours(regexes::bind);
    "regexp_instr" ("string, regex, integer?, integer?, flags?, integer?") Ours(regexes::bind);

    "now current_timestamp" ("") Ours(time::now);
    "localtimestamp" ("") Ours(time::now);
    "current_date today curdate" ("") Ours(time::now);
    "current_time" ("") Ours(time::now);
    "date_part datepart" ("part, datetime | part, time | part, interval") Ours(time::part);
    "year" ("datetime | interval") Ours(time::part);
    "quarter" ("datetime") Ours(time::part);
    "month" ("datetime | interval") Ours(time::part);
    "day dayofmonth" ("datetime | interval") Ours(time::part);
    "hour" ("datetime | time | interval") Ours(time::part);
    "minute" ("datetime | time | interval") Ours(time::part);
    "second" ("datetime | time | interval") Ours(time::part);
    "dayofweek" ("datetime") Ours(time::part);
    "dayofyear" ("datetime") Ours(time::part);
    "weekofyear" ("datetime") Ours(time::part);
    "date_trunc datetrunc" ("unit, datetime | unit, time") Ours(time::bind);
    "date_bin" ("interval, datetime, datetime? | interval, time, time?") Ours(time::bind);
    "date_add dateadd timestampadd" ("datetime, integer | unit, integer, datetime") Ours(time::bind);
    "date_sub" ("datetime, integer") Ours(time::bind);
    "datediff date_diff timestampdiff" ("datetime, datetime | unit, datetime, datetime") Ours(time::bind);
    "date_format to_char" ("datetime, pattern | time, pattern") Ours(time::convert);
    "to_date date" ("datetime, pattern? | integer") Ours(time::convert);
    "to_timestamp to_timestamp_ntz" ("datetime, pattern? | number") Ours(time::convert);
    "to_timestamp_seconds" ("datetime | number") Ours(time::convert);
    "to_timestamp_millis timestamp_millis" ("datetime | number") Ours(time::convert);
    "to_timestamp_micros timestamp_micros" ("datetime | number") Ours(time::convert);
    "to_timestamp_nanos" ("datetime | number") Ours(time::convert);
    "to_local_time" ("datetime") Ours(time::convert);
    "to_time" ("string, pattern? | datetime | time") Ours(time::convert);
    "from_unixtime" ("number, pattern?") Ours(time::convert);
    "unix_timestamp to_unixtime to_unix_timestamp" ("datetime?, pattern? | number") Ours(time::convert);
    "make_date" ("integer, integer, integer") STRICT;
    "make_time" ("integer, integer, integer") STRICT;

    "named_struct" ("name, value, value...") Ours(general::named_struct);
    "get_field element_at try_element_at" ("value, any, any...") Ours(general::element);
    "make_map map" ("value...") Ours(maps::bind);
    "map_from_arrays" ("array, array") Ours(maps::bind);
    "map_extract" ("map, any") Ours(maps::bind);
    "map_keys" ("map") STRICT;
    "map_values" ("map") STRICT;
    "map_entries" ("map") STRICT;
    "make_array array make_list" ("value...") Ours(lists::bind);
    "cardinality size array_size" ("array | map") Ours(lists::bind);
    "explode unnest" ("value") Ours(lists::bind);
    "array_sort list_sort" ("items, order?, nulls? | array, lambda") Ours(lists::bind);
    "array_prepend list_prepend array_push_front list_push_front" ("any, any") Ours(lists::bind);
    "range" ("count, count?, count? | datetime, datetime, interval") Ours(series::bind);
    "generate_series" ("count, count?, count? | datetime, datetime, interval") Ours(series::bind);
    "array_append list_append array_push_back list_push_back" ("items, item") TAKES_NULLS;
    "array_concat array_cat list_concat list_cat" ("items, items...") TAKES_NULLS;
    "array_element array_extract list_element list_extract" ("array, integer") STRICT;
    "array_slice list_slice" ("array, integer, integer, integer?") Ours(reshaping::bind);
    "array_pop_front list_pop_front" ("array") STRICT;
    "array_pop_back list_pop_back" ("array") STRICT;
    "array_reverse list_reverse" ("array") STRICT;
    "array_length list_length" ("array, count?") STRICT;
    "array_dims list_dims" ("items") STRICT;
    "array_ndims list_ndims" ("items") STRICT;
    "empty array_empty list_empty" ("array") STRICT;
    "flatten" ("array") STRICT;
    "array_compact list_compact" ("items") STRICT;
    "array_any_value list_any_value" ("items") STRICT;
    "array_repeat list_repeat" ("any, count") TAKES_NULLS;
    "array_resize list_resize" ("items, count, item?") STRICT_IN_FIRST;
    "arrays_zip list_zip" ("array, array...") TAKES_NULLS;
    "array_has list_has array_contains list_contains" ("keys, key") STRICT;
    "array_has_all list_has_all" ("keys, keys") Ours(lists::bind);
    "array_has_any list_has_any arrays_overlap" ("keys, keys") Ours(lists::bind);
    "array_position list_position array_indexof list_indexof" ("keys, key, integer?") Ours(lists::bind);
    "array_positions list_positions" ("keys, key") Ours(lists::bind);
    "array_remove_all list_remove_all array_remove list_remove" ("keys, key") STRICT_IN_FIRST;
    "array_remove_n list_remove_n" ("keys, key, count") STRICT_IN_FIRST;
    "array_replace_all list_replace_all array_replace list_replace" ("keys, key, item") STRICT_IN_FIRST;
    "array_replace_n list_replace_n" ("keys, key, item, count") STRICT_IN_FIRST;
    "array_distinct list_distinct" ("keys") STRICT;
    "array_union list_union" ("keys, keys") STRICT;
    "array_intersect list_intersect" ("keys, keys") STRICT;
    "array_except list_except" ("keys, keys") STRICT;
    "array_max list_max" ("items") STRICT;
    "array_min" ("items") STRICT;
    "array_to_string list_to_string array_join list_join" ("items, string, string?") STRICT_IN_FIRST;
    "string_to_array string_to_list" ("string, string, string?") STRICT_IN_FIRST;
    "array_distance list_distance" ("vector, vector") STRICT;
    "cosine_distance" ("vector, vector") STRICT;
    "inner_product dot_product" ("vector, vector") STRICT;
    "array_normalize list_normalize" ("vector") STRICT;

    "parse_json parse_to_variant" ("json") Ours(variants::bind);
    "try_parse_json try_parse_to_variant" ("json") Ours(variants::bind);
    "to_json" ("variant") Ours(variants::bind);
    "variant_get" ("variant, path, type?") Ours(variants::bind);
    "try_variant_get" ("variant, path, type?") Ours(variants::bind);
    "is_variant_null" ("variant") Ours(variants::bind);
    "variant_typeof" ("variant") Ours(variants::bind);
    "schema_of_variant" ("variant") Ours(variants::bind);
    "variant_explode" ("variant") Ours(variants::bind);

    "count" ("value, value...") Aggregate;
    "sum" ("number | interval") Aggregate;
    "avg mean" ("number | interval") Aggregate;
    "min" ("any") Aggregate;
    "max" ("any") Aggregate;
    "bool_and every" ("boolean") Aggregate;
    "bool_or any some" ("boolean") Aggregate;
    "bit_and" ("bits") Aggregate;
    "bit_or" ("bits") Aggregate;
    "bit_xor" ("bits") Aggregate;
    "first_value first" ("value, ignore_nulls?") Aggregate;
    "last_value last" ("value, ignore_nulls?") Aggregate;
    "any_value" ("value, ignore_nulls?") Aggregate;
    "nth_value" ("value, nth") Aggregate;
    "array_agg" ("value") Aggregate;
    "collect_list" ("value") Aggregate;
    "collect_set" ("value") Aggregate;
    "string_agg listagg" ("string, separator?") Aggregate;
    "grouping grouping_id" ("value, value...") Aggregate;
    "median" ("number") Aggregate;
    "percentile_cont quantile_cont percentile" ("double, fraction") Aggregate;
    "approx_distinct approx_count_distinct" ("any") Aggregate;
    "approx_median" ("double") Aggregate;
    "approx_percentile_cont" ("double, fraction, nth?") Aggregate;
    "approx_percentile_cont_with_weight" ("double, double, fraction, nth?") Aggregate;
    "var var_samp var_sample variance" ("double") Aggregate;
    "var_pop var_population" ("double") Aggregate;
    "stddev stddev_samp std" ("double") Aggregate;
    "stddev_pop" ("double") Aggregate;
    "covar_samp covar" ("double, double") Aggregate;
    "covar_pop" ("double, double") Aggregate;
    "corr" ("double, double") Aggregate;
    "regr_slope" ("double, double") Aggregate;
    "regr_intercept" ("double, double") Aggregate;
    "regr_count" ("double, double") Aggregate;
    "regr_r2" ("double, double") Aggregate;
    "regr_avgx" ("double, double") Aggregate;
    "regr_avgy" ("double, double") Aggregate;
    "regr_sxx" ("double, double") Aggregate;
    "regr_syy" ("double, double") Aggregate;
    "regr_sxy" ("double, double") Aggregate;

    "row_number" ("") Window;
    "rank" ("") Window;
    "dense_rank" ("") Window;
    "percent_rank" ("") Window;
    "cume_dist" ("") Window;
    "ntile" ("nth") Window;
    "lag" ("value, count?, value?") Window;
    "lead" ("value, count?, value?") Window;
}

#[cfg(test)]
mod tests {
    use datafusion::execution::SessionStateDefaults;

    use super::*;
    use crate::binder::functions::Builtin;

    /// They take lambdas or types that our SQL lacks, know of files, or lose digits.
    const LEFT_OUT: &str = "array_add array_avg array_product array_scale array_subtract array_sum file_row_index \
                            input_file_name union_extract union_tag";
    /// The parser reads these.
    const SYNTAX: &str = "struct";

    #[test]
    fn each_function_of_datafusion_is_listed_or_left_out_by_name() {
        let scalars = SessionStateDefaults::default_scalar_functions().into_iter().map(|it| it.name().to_owned());
        let aggregates = SessionStateDefaults::default_aggregate_functions().into_iter().map(|it| it.name().to_owned());
        let windows = SessionStateDefaults::default_window_functions().into_iter().map(|it| it.name().to_owned());
        let mut unlisted: Vec<_> = scalars.chain(aggregates).chain(windows).collect();
        unlisted.retain(|name| Function::named(name).is_none() && name != SYNTAX);
        unlisted.sort();
        assert_eq!(unlisted.join(" "), LEFT_OUT);
    }

    #[test]
    fn each_listed_function_of_datafusion_exists() {
        let theirs = FUNCTIONS.iter().filter(|function| matches!(function.planning, Planning::DataFusion(_)));
        let missing: Vec<_> = theirs.map(Function::name).filter(|name| Builtin::named(name).is_none()).collect();
        assert_eq!(missing, [""; 0]);
    }
}
