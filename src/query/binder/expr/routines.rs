//! Every routine that a kernel can run, so that a worker can find it by name.

use std::sync::Arc;

use arrow::array::BooleanArray;
use boathouse_variant::{self as variant, CastMode};

use super::{
    arithmetic, comparison, date_patterns, lists, maps, math, structs, sums, time, time_bins, time_functions, zeros,
};
use crate::binder::kernel::Run;

#[derive(Clone, Copy, Debug)]
pub struct Routine {
    name: &'static str,
    pub run: Run,
}

macro_rules! routines {
    ($($name:ident = $run:expr;)*) => {
        impl Routine {
            $(pub const $name: Self = Self { name: stringify!($name), run: $run };)*
            const ALL: &[Self] = &[$(Self::$name),*];
        }
    };
}

routines! {
    CHECKED_ADD = |call| arithmetic::checked(call, arrow::compute::kernels::numeric::add);
    CHECKED_SUBTRACT = |call| arithmetic::checked(call, arrow::compute::kernels::numeric::sub);
    CHECKED_MULTIPLY = |call| arithmetic::checked(call, arrow::compute::kernels::numeric::mul);
    CHECKED_CHAIN = arithmetic::chain;
    CHECKED_NEGATE = arithmetic::negate;
    SQUARE_ROOT = math::square_roots;
    WIDEN = sums::widen;
    NARROW = sums::narrow;
    CAST = |call| variant::cast(&call.array(0)?, call.returns, CastMode::Strict, call.time_zone);
    TRY_CAST = |call| variant::cast(&call.array(0)?, call.returns, CastMode::Try, call.time_zone);
    IMPLICIT_CAST = |call| variant::cast(&call.array(0)?, call.returns, CastMode::Implicit, call.time_zone);
    IMPLICIT_COMPARE = comparison::compare_with_numbers;
    CANONICAL = |call| variant::canonical(&call.array(0)?);
    EQUALITY_KEY = comparison::equality_keys;
    POSITIVE_ZEROS = |call| zeros::made_positive(&call.array(0)?);
    RENAME = |call| structs::with_type(&call.array(0)?, call.returns);
    WALL_CLOCK = time::to_wall_clock;
    INSTANT = time::to_instant;
    PARSE_TIME = date_patterns::parse;
    FORMAT_TIME = date_patterns::format;
    TRUNCATE_TIME = time_functions::truncate;
    BIN_TIME = time_bins::bin;
    MAP_OF_LISTS = maps::of_lists;
    ALWAYS_TRUE = |call| Ok(Arc::new(BooleanArray::from(vec![true; call.row_count])));
    POSITIONS = lists::positions;
    NULL_IF_EMPTY = lists::null_if_empty;
    ONLY_VALUE = lists::only_value;
}

impl Routine {
    pub fn named(name: &str) -> Option<Self> {
        Self::ALL.iter().copied().find(|routine| routine.name.eq_ignore_ascii_case(name))
    }

    pub fn name(self) -> String {
        self.name.to_ascii_lowercase()
    }
}
