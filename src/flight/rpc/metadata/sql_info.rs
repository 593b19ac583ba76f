//! What the server says of itself and its SQL. JDBC casts each value, so their types matter.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use arrow_flight::sql::SqlInfo;
use arrow_flight::sql::SqlInfo::*;
use arrow_flight::sql::metadata::{SqlInfoData, SqlInfoDataBuilder};
use arrow_flight::sql::{
    SqlNullOrdering as NullOrdering, SqlSupportedCaseSensitivity, SqlSupportedTransaction, SqlTransactionIsolationLevel,
};
use boathouse_base::error::Result;

use crate::access::sessions::Driver;

/// JDBC's `commit` and `rollback` do nothing, so its `supportsTransactions` must be false.
pub fn all(driver: Driver) -> Result<&'static SqlInfoData> {
    static FOR_JAVA: LazyLock<Result<SqlInfoData>> = LazyLock::new(|| build(false));
    static FOR_OTHERS: LazyLock<Result<SqlInfoData>> = LazyLock::new(|| build(true));
    if driver == Driver::Java { &*FOR_JAVA } else { &*FOR_OTHERS }.as_ref().map_err(Clone::clone)
}

fn build(has_transactions: bool) -> Result<SqlInfoData> {
    let mut info = SqlInfoDataBuilder::new();
    TEXTS.iter().for_each(|&(key, text)| info.append(key, text));
    LISTS.iter().for_each(|&(key, words)| info.append(key, words.split(' ').map(String::from).collect::<Vec<_>>()));
    TRUE.iter().for_each(|&key| info.append(key, true));
    FALSE.iter().for_each(|&key| info.append(key, false));
    info.append(SqlTransactionsSupported, has_transactions);
    NUMBERS.iter().for_each(|&(key, number)| info.append(key, number));
    // Zero means that there is no limit.
    let limits = SqlMaxBinaryLiteralLength as u32..=SqlMaxUsernameLength as u32;
    limits.filter(|&key| key != SqlMaxRowSizeIncludesBlobs as u32).for_each(|key| info.append(key, 0_i64));
    info.append(SqlMaxStatementLength, 16_i64 << 20);
    // The protocol says int32 for this one, but the JDBC driver casts it to Long.
    info.append(SqlDefaultTransactionIsolation, SqlTransactionIsolationLevel::SqlTransactionReadCommitted as i64);
    // There is CAST, but no CONVERT.
    info.append(SqlSupportsConvert, BTreeMap::<i32, Vec<i32>>::new());
    info.build().map_err(super::unexpected)
}

const TEXTS: &[(SqlInfo, &str)] = &[
    (FlightSqlServerName, "Boathouse"),
    (FlightSqlServerVersion, env!("CARGO_PKG_VERSION")),
    (FlightSqlServerArrowVersion, arrow::ARROW_VERSION),
    (FlightSqlServerSubstraitMinVersion, ""),
    (FlightSqlServerSubstraitMaxVersion, ""),
    (SqlIdentifierQuoteChar, "\""),
    (SqlSearchStringEscape, "\\"),
    (SqlExtraNameCharacters, "$"),
    (SqlSchemaTerm, "database"),
    (SqlProcedureTerm, "procedure"),
    (SqlCatalogTerm, "catalog"),
];

const LISTS: &[(SqlInfo, &str)] = &[
    (
        SqlKeywords,
        "CATALOGS DATABASE DATABASES EXPLAIN ILIKE LIMIT OFFSET OVERWRITE PARTITIONED PROPERTIES PURGE QUALIFY REFRESH \
         RENAME SHOW STRING STRUCT SWITCH TABLES TBLPROPERTIES TIMESTAMPTZ TINYINT TRUNCATE UNSET USE VARIANT",
    ),
    (
        SqlNumericFunctions,
        "ABS ACOS ASIN ATAN ATAN2 CEIL COS COT DEGREES EXP FLOOR LN LOG LOG10 PI POWER RADIANS RANDOM ROUND SIGNUM SIN \
         SQRT TAN TRUNC",
    ),
    (
        SqlStringFunctions,
        "ASCII CHAR_LENGTH CHR CONCAT LEFT LENGTH LOWER LPAD LTRIM OCTET_LENGTH POSITION REPEAT REPLACE REVERSE RIGHT \
         RPAD RTRIM SPLIT_PART SUBSTRING TRIM UPPER",
    ),
    (SqlSystemFunctions, "COALESCE IF IFNULL NULLIF"),
    (SqlDatetimeFunctions, "CURRENT_DATE CURRENT_TIME DATE_BIN DATE_PART DATE_TRUNC EXTRACT NOW TO_DATE TO_TIMESTAMP"),
];

const TRUE: &[SqlInfo] = &[
    FlightSqlServerSql,
    FlightSqlServerCancel,
    FlightSqlServerBulkIngestion,
    FlightSqlServerIngestTransactionsSupported,
    SqlDdlCatalog,
    SqlDdlSchema,
    SqlDdlTable,
    SqlAllTablesAreSelectable,
    SqlSupportsColumnAliasing,
    SqlNullPlusNullIsNull,
    SqlSupportsTableCorrelationNames,
    SqlSupportsExpressionsInOrderBy,
    SqlSupportsOrderByUnrelated,
    SqlSupportsLikeEscapeClause,
    SqlSupportsNonNullableColumns,
    SqlCatalogAtStart,
    SqlCorrelatedSubqueriesSupported,
    SqlMaxRowSizeIncludesBlobs,
    SqlBatchUpdatesSupported,
];

const FALSE: &[SqlInfo] = &[
    FlightSqlServerReadOnly,
    FlightSqlServerSubstrait,
    SqlSupportsDifferentTableCorrelationNames,
    SqlSupportsIntegrityEnhancementFacility,
    SqlSelectForUpdateSupported,
    SqlStoredProceduresSupported,
    SqlDataDefinitionCausesTransactionCommit,
    SqlDataDefinitionsInTransactionsIgnored,
    SqlSavepointsSupported,
    SqlNamedParametersSupported,
    SqlLocatorsUpdateCopy,
    SqlStoredFunctionsUsingCallSyntaxSupported,
];

const ANY_CASE: i32 = SqlSupportedCaseSensitivity::SqlCaseSensitivityCaseInsensitive as i32;

/// An enum's value, or a mask with a bit for each value that holds.
const NUMBERS: &[(SqlInfo, i32)] = &[
    (FlightSqlServerTransaction, SqlSupportedTransaction::Transaction as i32),
    (SqlIdentifierCase, ANY_CASE),
    (SqlQuotedIdentifierCase, ANY_CASE),
    (SqlNullOrdering, NullOrdering::SqlNullsSortedHigh as i32),
    (SqlSupportedTransactionsIsolationLevels, 0b100), // read committed
    (SqlSupportedGroupBy, 0b11),                      // unrelated, and beyond the select list
    (SqlSupportedGrammar, 0b11),                      // minimum and core
    (SqlAnsi92SupportedLevel, 0b1),                   // entry
    (SqlOuterJoinsSupportLevel, 0b110),               // limited and full
    (SqlSchemasSupportedActions, 0b1),                // in procedure calls
    (SqlCatalogsSupportedActions, 0b1),
    (SqlSupportedPositionedCommands, 0),
    (SqlSupportedSubqueries, 0b1111),   // in comparisons, EXISTS, IN, ANY and ALL
    (SqlSupportedUnions, 0b11),         // UNION and UNION ALL
    (SqlSupportedResultSetTypes, 0b10), // forward only
    (SqlSupportedConcurrenciesForResultSetUnspecified, 0),
    (SqlSupportedConcurrenciesForResultSetForwardOnly, 0b10), // read only
    (SqlSupportedConcurrenciesForResultSetScrollSensitive, 0),
    (SqlSupportedConcurrenciesForResultSetScrollInsensitive, 0),
];
