//! From SQL text to a [`Statement`].
//!
//! sqlparser reads queries, expressions and types. The statements around them are read here, because they mix the
//! syntax of several engines, and so that no clause is accepted and then ignored.
//!
//! It may use `base`.

mod commands;
mod copy;
mod cursor;
mod ddl;
mod depth;
mod dialect;
mod dml;
mod hints;
mod lambdas;
mod layout;
mod lexical;
pub mod packed;
mod refs;
mod respell;
pub mod script;
mod spark;
mod statement;
pub mod synthesize;
mod tokens;
mod types;
mod views;

use boathouse_base::error::{Error, Result};
use boathouse_base::schema::Type;
use sqlparser::ast;

use self::cursor::Cursor;
pub use self::spark::spark_difference;
pub use self::statement::*;
pub use self::tokens::check_token_count;
pub use self::types::to_type;

pub struct Parsed {
    pub statement: Statement,
    pub parameter_count: usize,
}

/// Parses exactly one statement. A syntax error ends in `at line L, column C`.
pub fn parse(text: &str) -> Result<Parsed> {
    let mut cursor = Cursor::new(text)?;
    let statement = cursor.statement()?;
    cursor.end_of_statement()?;
    Ok(Parsed { statement, parameter_count: cursor.parameter_count })
}

/// Parses a type's name, as in `variant_get(v, '$.a', 'array<int>')`.
pub fn parse_type(text: &str) -> Result<Type> {
    parse_whole(text, Cursor::data_type).map_err(|error| error.context(format!("type '{text}'")))
}

/// Parses a condition that was given as a string, such as a procedure's `where`.
pub fn parse_expression(text: &str) -> Result<ast::Expr> {
    parse_whole(text, Cursor::expr).map_err(|error| error.context(format!("'{text}'")))
}

/// Parses a query without parameters, such as the text of a view.
pub fn parse_query(text: &str) -> Result<ast::Query> {
    parse_whole(text, |cursor| match cursor.parameter_count {
        0 => cursor.query(),
        _ => Err(Error::invalid("a view cannot have parameters")),
    })
}

/// Parses a dotted name that was given as a string.
pub fn parse_name(text: &str) -> Result<Name> {
    parse_whole(text, Cursor::name).map_err(|_| Error::invalid(format!("'{text}' is not a name")))
}

fn parse_whole<T>(text: &str, read: impl FnOnce(&mut Cursor) -> Result<T>) -> Result<T> {
    let mut cursor = Cursor::new(text)?;
    let value = read(&mut cursor)?;
    cursor.end_of_statement()?;
    Ok(value)
}

#[cfg(test)]
mod tests {
    use boathouse_base::error::ErrorKind;
    use proptest::prelude::*;
    use proptest::test_runner::{Config, RngSeed};

    use super::*;

    const SAMPLES: &[&str] = &[
        "CREATE OR REPLACE TABLE d . t ( a INT NOT NULL DEFAULT 1 COMMENT 'x' , b MAP < STRING , ROW < x : INT > > , \
         PRIMARY KEY ( a ) ) USING paimon PARTITIONED BY ( bucket ( 8 , a ) ) TBLPROPERTIES ( 'k' = \"v\" ) AS SELECT 1",
        "ALTER TABLE t MODIFY COLUMN c BIGINT NULL COMMENT 'x' AFTER b",
        "ALTER TABLE t REPLACE PARTITION FIELD day ( a ) WITH bucket ( 4 , b . c ) AS shard",
        "ALTER TABLE t WRITE LOCALLY ORDERED BY ( a DESC NULLS FIRST , truncate ( 2 , b ) )",
        "ALTER TABLE t CREATE OR REPLACE BRANCH b AS OF VERSION 1 RETAIN 2 DAYS WITH SNAPSHOT RETENTION 3 SNAPSHOTS 4 HOURS",
        "ALTER TABLE t EXECUTE rewrite_data_files ( \"k\" = \"v\" ) WHERE a = 1",
        "INSERT OVERWRITE TABLE t PARTITION ( p = 'x' , q ) ( a , b ) VALUES ( DEFAULT , ? )",
        "MERGE INTO t USING s ON t . a = s . a WHEN MATCHED AND b THEN UPDATE SET * WHEN NOT MATCHED THEN INSERT ( a ) \
         VALUES ( 1 ) WHEN NOT MATCHED BY SOURCE THEN DELETE",
        "CALL sys . compact ( table => 'd.t' , options => map ( 'k' , 'v' ) )",
        "SELECT v : a . b [ 0 ] :: INT FROM t FOR VERSION AS OF 'tag' LATERAL VIEW explode ( x ) e AS c",
        "SHOW TABLES FROM d LIKE 't%'",
        "CREATE OR REPLACE VIEW v ( a COMMENT 'x' ) AS SELECT transform ( xs , ( x , i ) -> x -> 'a' ) FROM t ASOF LEFT \
         JOIN u ON t . a >= u . a",
        "COPY ( SELECT 1 ) TO 'a.csv' ( FORMAT csv , HEADER )",
    ];

    fn refusal(text: &str) -> Error {
        parse(text).err().expect("should be refused")
    }

    #[test]
    fn reads_the_samples() {
        for sample in SAMPLES {
            parse(sample).unwrap();
        }
    }

    #[test]
    fn a_syntax_error_has_its_place() {
        assert!(refusal("SELECT 1\nFROM t WHERE )").to_string().ends_with("at line 2, column 14"));
        assert!(refusal("DROP TABLE t u").to_string().ends_with("at line 1, column 14"));
        assert!(refusal("SELECT 1 +").to_string().ends_with("at line 1, column 11"));
    }

    #[test]
    fn a_catalog_secret_is_not_repeated() {
        let message = refusal("CREATE CATALOG c PROPERTIES ('token' 'hunter2')").to_string();
        assert!(!message.contains("hunter2"), "{message}");
    }

    #[test]
    fn refuses_what_would_overflow_the_stack() {
        let nested = |depth: usize| format!("SELECT {}1{}", "(".repeat(depth), ")".repeat(depth));
        parse(&nested(100)).unwrap();
        assert_eq!(refusal(&nested(101)).kind(), ErrorKind::Exhausted);
        for link in [" + 1", " OR a", " IS NULL", "::INT", "[1]", " UNION SELECT 1, 2", " JOIN t ON a"] {
            assert_eq!(refusal(&format!("SELECT a{}", link.repeat(100_000))).kind(), ErrorKind::Exhausted, "{link}");
        }
        for level in ["CASE WHEN a THEN ", "INTERVAL ", "a.", "STRUCT<a INT, b ", "MAP<INT, "] {
            let text = format!("SELECT {}{}1", if level.contains('<') { "a::" } else { "" }, level.repeat(10_000));
            assert_eq!(refusal(&text).kind(), ErrorKind::Exhausted, "{level}");
        }
        assert_eq!(refusal(&format!("SELECT NULL::INT{}", "[]".repeat(101))).kind(), ErrorKind::Exhausted);
        parse(&format!("SELECT {}1", "map < 1, t.a.b.c, CASE WHEN a THEN b END, ".repeat(1_000))).unwrap();
    }

    #[test]
    fn only_in_and_values_take_lists_of_any_length() {
        let items = vec!["(1)"; 150_001].join(",");
        for (before, after) in [("SELECT [", "]"), ("SELECT greatest(", ")"), ("SELECT ", "")] {
            assert!(refusal(&format!("{before}{items}{after}")).to_string().contains("more than 150000 items"));
        }
        parse(&format!("VALUES {items}")).unwrap();
        parse(&format!("SELECT 1 IN ({})", vec!["1"; 600_000].join(","))).unwrap();
    }

    #[test]
    fn an_error_deep_inside_is_found_once() {
        let text = format!("SELECT {}1 +{}", "CAST(".repeat(90), " AS INT)".repeat(90));
        assert_eq!(refusal(&text).kind(), ErrorKind::Invalid);
    }

    proptest! {
        #![proptest_config(Config { rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..Config::default() })]

        #[test]
        fn mangled_statements_are_read_or_refused(
            sample in 0..SAMPLES.len(),
            edits in prop::collection::vec((any::<usize>(), any::<usize>(), 0..3), 1..6),
        ) {
            let all: Vec<&str> = SAMPLES.iter().flat_map(|text| text.split(' ')).chain(["'", "$0", "é", ";"]).collect();
            let mut words: Vec<&str> = SAMPLES[sample].split(' ').collect();
            for (place, word, edit) in edits {
                let (place, word) = (place % words.len(), all[word % all.len()]);
                match edit {
                    0 => words[place] = word,
                    1 => words.insert(place, word),
                    _ => words.truncate(place + 1),
                }
            }
            if let Err(error) = parse(&words.join(" ")) {
                prop_assert!(matches!(error.kind(), ErrorKind::Invalid | ErrorKind::NotFound | ErrorKind::Unsupported), "{error}");
            }
        }
    }
}
