//! The point in a table's history that a query names.

use boathouse_base::error::{Error, Result};
use boathouse_base::settings::Settings;
use boathouse_table::{AsOf, TableRef};
use sqlparser::ast::{Expr, TableVersion};

use super::Planner;
use super::constants::{as_text, epoch_ms};

impl Planner {
    pub(super) async fn point_in_history(&mut self, table: &TableRef, version: &TableVersion) -> Result<AsOf> {
        match version {
            // The parser's spelling of the hint OPTIONS.
            TableVersion::ForSystemTimeAsOf(Expr::Tuple(option)) if let [key, value] = &option[..] => {
                let (key, value) = (self.constant(key).await?.to_string(), self.constant(value).await?.to_string());
                point_of_option(table, &key, &value, &self.settings).await
            }
            // The parser's spelling of VERSION AS OF.
            TableVersion::ForSystemTimeAsOf(expr) => {
                let value = self.constant(expr).await?;
                if value.is_null() {
                    return Err(Error::invalid("VERSION AS OF takes a snapshot id or a tag, not NULL"));
                }
                let text = as_text(&value).ok_or_else(|| {
                    Error::invalid("VERSION AS OF takes a snapshot id or a tag, not a time. Use FOR TIME AS OF.")
                })?;
                Ok(snapshot_or_tag(text))
            }
            TableVersion::TimestampAsOf(expr) => {
                let value = self.constant(expr).await?;
                epoch_ms(&value, "TIME AS OF", &self.settings).map(AsOf::TimeMs)
            }
            other => {
                Err(Error::unsupported(format!("{other} is not supported. Use FOR VERSION AS OF or FOR TIME AS OF.")))
            }
        }
    }
}

/// A version that is a number is a snapshot id.
pub fn snapshot_or_tag(version: String) -> AsOf {
    version.parse().map_or_else(|_| AsOf::Tag(version), AsOf::Snapshot)
}

async fn point_of_option(table: &TableRef, key: &str, value: &str, settings: &Settings) -> Result<AsOf> {
    let number = |text: &str| {
        text.trim()
            .parse()
            .map_err(|_| Error::invalid(format!("the option '{key}' is '{value}', and must be a whole number")))
    };
    Ok(match key {
        "scan.snapshot-id" => AsOf::Snapshot(number(value)?),
        "scan.tag-name" => AsOf::Tag(value.into()),
        "scan.watermark" => AsOf::Watermark(number(value)?),
        "scan.timestamp-millis" => AsOf::TimeMs(epoch_ms(&number(value)?.into(), key, settings)?),
        "scan.timestamp" => AsOf::TimeMs(epoch_ms(&value.into(), key, settings)?),
        // As in Java, a tag goes before a snapshot of that number.
        "scan.version" if table.refs().await?.iter().any(|it| !it.is_branch && it.name == value) => {
            AsOf::Tag(value.into())
        }
        "scan.version" => match value.strip_prefix("watermark-") {
            Some(watermark) => AsOf::Watermark(number(watermark)?),
            None => snapshot_or_tag(value.into()),
        },
        _ => return Err(Error::invalid("VERSION AS OF takes one snapshot id or tag")),
    })
}
