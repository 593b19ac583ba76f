//! Evaluates a constant that a statement was given, and reads it as a time or as text.

use arrow::datatypes::DataType;
use boathouse_base::error::{Error, Result};
use boathouse_base::schema::{Field, Type};
use boathouse_base::settings::Settings;
use boathouse_query::binder::Purpose;
use boathouse_query::plan::Lowered;
use boathouse_query::plan::assignment_cast::AssignmentCast;
use boathouse_sql::synthesize;
use datafusion::common::ScalarValue;
use futures::future::BoxFuture;
use sqlparser::ast;

use super::Planner;

/// A count of milliseconds reaches 14 digits in the year 2286. A number that long is in some other unit.
const MAX_EPOCH_MS: u64 = 9_999_999_999_999;

impl Planner {
    /// The value of an expression that reads no row.
    pub fn constant<'a>(&'a mut self, expr: &'a ast::Expr) -> BoxFuture<'a, Result<ScalarValue>> {
        // Boxed, since planning a query with time travel comes back here.
        Box::pin(async move {
            if let ast::Expr::Value(ast::ValueWithSpan { value: ast::Value::SingleQuotedString(text), .. }) = expr {
                return Ok(text.as_str().into());
            }
            let query = synthesize::query(synthesize::select(synthesize::numbered([expr.clone()]), Vec::new(), None));
            let planned = self.plan(Lowered::plain(query, Purpose::Read)).await?;
            match self.run_whole(planned.plan, |batch| batch.num_rows() > 0).await?.as_slice() {
                [batch] if batch.num_rows() == 1 => Ok(ScalarValue::try_from_array(batch.column(0), 0)?),
                _ => Err(Error::invalid(format!("{expr} is not one value"))),
            }
        })
    }
}

/// The value as a user would type it. `None` for a time or a duration, which DataFusion prints as a bare count of its
/// unit, so that it would pass for an id or a number.
pub fn as_text(value: &ScalarValue) -> Option<String> {
    let data_type = value.data_type();
    (!data_type.is_temporal() || data_type == DataType::Date32).then(|| value.to_string())
}

/// A timestamp, a date, text in the session's time zone, or milliseconds since 1970. `what` names it in an error.
pub fn epoch_ms(value: &ScalarValue, what: &str, settings: &Settings) -> Result<i64> {
    let text = as_text(value);
    if let Some(number) = text.as_ref().and_then(|text| text.parse::<i64>().ok()) {
        if number.unsigned_abs() > MAX_EPOCH_MS {
            return Err(Error::invalid(format!(
                "{what} reads a number as milliseconds since 1970, and {number} has too many digits for that. \
                 Give a TIMESTAMP."
            )));
        }
        return Ok(number);
    }
    let cast = AssignmentCast::updated(&Field::new(what, Type::TimestampTz(6)), settings);
    match cast.scalar(value) {
        Ok(ScalarValue::TimestampMicrosecond(Some(microseconds), _)) => Ok(microseconds.div_euclid(1000)),
        _ => {
            let given = text.map_or("a time of day or an interval".into(), |text| format!("'{text}'"));
            Err(Error::invalid(format!("{what} takes a time such as '2024-01-31 12:00:00', not {given}")))
        }
    }
}
