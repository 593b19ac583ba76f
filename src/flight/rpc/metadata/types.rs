//! The SQL types, as JDBC and ODBC describe them.

use arrow_flight::sql::metadata::{XdbcTypeInfo, XdbcTypeInfoData, XdbcTypeInfoDataBuilder};
use arrow_flight::sql::{Nullable, Searchable, XdbcDataType as Code, XdbcDatetimeSubcode as Subcode};
use boathouse_base::error::Result;

pub fn all() -> Result<XdbcTypeInfoData> {
    let parameters = |names: &[&str]| Some(names.iter().map(|&name| name.into()).collect());
    let types = [
        plain("BOOLEAN", Code::XdbcBit, Some(1)),
        number("TINYINT", Code::XdbcTinyint, 3),
        number("SMALLINT", Code::XdbcSmallint, 5),
        number("INT", Code::XdbcInteger, 10),
        number("BIGINT", Code::XdbcBigint, 19),
        number("FLOAT", Code::XdbcFloat, 7),
        number("DOUBLE", Code::XdbcDouble, 15),
        XdbcTypeInfo {
            create_params: parameters(&["precision", "scale"]),
            minimum_scale: Some(0),
            maximum_scale: Some(38),
            ..number("DECIMAL", Code::XdbcDecimal, 38)
        },
        text("STRING", Code::XdbcVarchar),
        XdbcTypeInfo { create_params: parameters(&["length"]), ..text("VARCHAR", Code::XdbcVarchar) },
        XdbcTypeInfo { create_params: parameters(&["length"]), ..text("CHAR", Code::XdbcChar) },
        quoted("X'", "'", plain("BINARY", Code::XdbcVarbinary, None)),
        // The protocol's subcode 1 stands for both a year and a date.
        datetime("DATE", Code::XdbcDate, Subcode::XdbcSubcodeYear, 10),
        datetime("TIME", Code::XdbcTime, Subcode::XdbcSubcodeTime, 15),
        datetime("TIMESTAMP", Code::XdbcTimestamp, Subcode::XdbcSubcodeTimestamp, 26),
        datetime("TIMESTAMPTZ", Code::XdbcTimestamp, Subcode::XdbcSubcodeTimestampWithTimezone, 32),
        quoted("parse_json('", "')", plain("VARIANT", Code::XdbcLongvarchar, None)),
        plain("ARRAY", Code::XdbcUnknownType, None),
        plain("MAP", Code::XdbcUnknownType, None),
        plain("STRUCT", Code::XdbcUnknownType, None),
    ];
    let mut builder = XdbcTypeInfoDataBuilder::new();
    types.into_iter().for_each(|info| builder.append(info));
    builder.build().map_err(super::unexpected)
}

fn plain(name: &str, code: Code, column_size: Option<i32>) -> XdbcTypeInfo {
    XdbcTypeInfo {
        type_name: name.into(),
        data_type: code,
        sql_data_type: code,
        column_size,
        nullable: Nullable::NullabilityNullable,
        searchable: Searchable::Basic,
        ..Default::default()
    }
}

fn number(name: &str, code: Code, digits: i32) -> XdbcTypeInfo {
    XdbcTypeInfo {
        unsigned_attribute: Some(false),
        auto_increment: Some(false),
        num_prec_radix: Some(10),
        ..plain(name, code, Some(digits))
    }
}

fn text(name: &str, code: Code) -> XdbcTypeInfo {
    XdbcTypeInfo { case_sensitive: true, searchable: Searchable::Full, ..quoted("'", "'", plain(name, code, None)) }
}

fn datetime(name: &str, code: Code, subcode: Subcode, characters: i32) -> XdbcTypeInfo {
    XdbcTypeInfo {
        sql_data_type: Code::XdbcDatetime,
        datetime_subcode: Some(subcode),
        ..quoted(&format!("{name} '"), "'", plain(name, code, Some(characters)))
    }
}

fn quoted(prefix: &str, suffix: &str, info: XdbcTypeInfo) -> XdbcTypeInfo {
    XdbcTypeInfo { literal_prefix: Some(prefix.into()), literal_suffix: Some(suffix.into()), ..info }
}
