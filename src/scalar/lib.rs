//! What SQL's scalar values mean: their casts and their arithmetic, on Arrow arrays.
//!
//! Arrow's own kernels wrap around, cut digits and fail at changes of the clocks. Queries, writes and VARIANT all come
//! here instead, so that they agree.
//!
//! It may use `base`.

pub mod arithmetic;
mod cast;
mod decimal;
pub mod floats;
pub mod interval;
pub mod maps;
mod number;
pub mod text;
pub mod time;

pub use self::cast::{can_cast, cast, is_widening, try_cast};
pub use self::number::{Number, numbers_of};
