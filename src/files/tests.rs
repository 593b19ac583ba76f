//! From files to the rows that would be sent, with no server.

use std::io::Write;

use arrow::array::{Array, ArrayRef};
use arrow::datatypes::{DataType, Field, Schema, TimeUnit};
use arrow::util::display::array_value_to_string;
use boathouse_base::error::{Error, Result};
use clap::Parser;
use indicatif::ProgressBar;

use crate::values::Shape;
use crate::{Hints, Input, Plan, describe_columns};

const CLEAN: &str = "id,code,name,day,amount,paid\n\
    1,007,Zoë,2024-01-15,1234.5,true\n\
    2,0E8,\"a, \"\"b\"\"\",2024-02-03,-0.25,false\n\
    3,120,,,,\n";
const CLEAN_ROWS: &str = "id BIGINT, code STRING, name STRING, day DATE, amount DOUBLE, paid BOOLEAN\n\
    1|007|Zoë|2024-01-15|1234.5|true\n\
    2|0E8|a, \"b\"|2024-02-03|-0.25|false\n\
    3|120|NULL|NULL|NULL|NULL";

#[derive(Parser)]
struct Flags {
    #[command(flatten)]
    hints: Hints,
}

/// The columns and then the rows, or the error.
fn read_files(files: &[(&str, &[u8])], table: Option<Schema>, flags: &str) -> String {
    let folder = tempfile::tempdir().unwrap();
    let hints = Flags::parse_from(["load"].into_iter().chain(flags.split_whitespace())).hints;
    let read = || {
        let inputs = files.iter().map(|(name, bytes)| {
            std::fs::write(folder.path().join(name), bytes).unwrap();
            Input::open(&folder.path().join(name))
        });
        let plan = Plan::new(inputs.collect::<Result<_>>()?, table, hints, &ProgressBar::hidden())?;
        let mut lines = vec![describe_columns(&plan.schema)];
        plan.read(crate::JsonLines::Parsed, &ProgressBar::hidden(), None, &mut |batch| {
            lines.extend((0..batch.num_rows()).map(|row| {
                let cell = |array: &ArrayRef| {
                    if array.is_null(row) { "NULL".into() } else { array_value_to_string(array, row).unwrap() }
                };
                batch.columns().iter().map(cell).collect::<Vec<_>>().join("|")
            }));
            Ok(())
        })?;
        Ok(lines.join("\n"))
    };
    read().unwrap_or_else(|error: Error| error.to_string().replace(&format!("{}/", folder.path().display()), ""))
}

fn csv(text: &str) -> String {
    csv_with(text, "")
}

fn csv_with(text: &str, flags: &str) -> String {
    read_files(&[("a.csv", text.as_bytes())], None, flags)
}

fn json(text: &str) -> String {
    read_files(&[("a.json", text.as_bytes())], None, "")
}

fn table(columns: &[(&str, DataType)]) -> Option<Schema> {
    Some(Schema::new(
        columns.iter().map(|(name, data_type)| Field::new(*name, data_type.clone(), true)).collect::<Vec<_>>(),
    ))
}

#[track_caller]
fn assert_starts(text: String, start: &str) {
    assert!(text.starts_with(start), "{text}");
}

#[test]
fn a_file_as_people_save_it_reads_like_a_clean_one() {
    let european = "id;code;name;day;amount;paid\n1;007;Zoë;15.01.2024;1.234,5;TRUE\n\
        2;0E8;\"a, \"\"b\"\"\";03.02.2024;-0,25;FALSE\n3;120;;;;\n";
    for text in [
        CLEAN.to_owned(),
        european.to_owned(),
        european.replace(';', "\t"),
        format!("sep=;\r\n{european}"),
        format!("\u{feff}{}\x1a", CLEAN.replace('\n', "\r\n")),
        CLEAN.replace('\n', "\r"),
        CLEAN.trim_end().to_owned(),
        CLEAN.replace('\n', ",\n"),
        CLEAN.replace('\n', "\n\n  \n"),
        CLEAN.replace(',', ", ").replace("a,  ", "a, "),
        CLEAN.replace("id,code,", " id ,code ,"),
        CLEAN.replace("1234.5", "\"1,234.50\"").replace("2024-01-15", "1/15/2024").replace("2024-02-03", "2/3/2024"),
        CLEAN.replace("-0.25", "(0.25)"),
        european.replace("-0,25", "(0,25)"),
        european.replace("-0,25", "0,25-"),
        CLEAN.replace("1234.5", "1.2345E+03").replace(",,,,", ",,NA,N/A,\"\""),
        CLEAN.replace("Zoë", "\"Zoë\"").replace(",,,,", ",\"\",\"\",\"\",\"\""),
        format!("Orders, \"Q1\", 2024, draft\n\n{CLEAN}"),
        format!("Orders,,,,,\n,,,,,\n{CLEAN}"),
        format!("# Exported: today\n# Source: till\n{CLEAN}"),
        format!("Order,,,,Money,\n{CLEAN}"),
    ] {
        assert_eq!(csv(&text), CLEAN_ROWS, "{text}");
    }
}

#[test]
fn encodings_and_compression_read_alike() {
    let mut gzip = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    gzip.write_all(CLEAN.as_bytes()).unwrap();
    let gzip = gzip.finish().unwrap();
    let utf16: Vec<u8> = format!("\u{feff}{CLEAN}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    let zstd = zstd::encode_all(&utf16[..], 1).unwrap();
    for bytes in [&gzip[..], &utf16, &zstd] {
        assert_eq!(read_files(&[("a", bytes)], None, ""), CLEAN_ROWS);
    }
    for whole in [gzip, zstd] {
        assert_starts(read_files(&[("a", &whole[..whole.len() - 3])], None, ""), "a: cannot read it to its end");
    }
    let russian = encoding_rs::WINDOWS_1251.encode("city\nМосква\n").0;
    assert_starts(read_files(&[("a", &russian)], None, ""), "a, line 2: these bytes are not UTF-8");
    assert_eq!(read_files(&[("a", &russian)], None, "--encoding windows-1251 --header-line 1"), "city STRING\nМосква");
}

#[test]
fn types_hold_every_value_unchanged() {
    for (values, expected) in [
        ("1\n9223372036854775808", "x DECIMAL(38, 0)\n1\n9223372036854775808"),
        ("0.5\n1234567890123456.78", "x DECIMAL(38, 2)\n0.50\n1234567890123456.78"),
        ("1\nNaN\n-inf", "x DOUBLE\n1.0\nNaN\n-inf"),
        ("1,5\n2", "x DOUBLE\n1.5\n2.0"),
        ("\"1,5\"\n\"2,3\"\n\"1,2,3\"", "x STRING\n1,5\n2,3\n1,2,3"),
        ("ab\0", "x STRING\nab\0"),
        ("NA\nNO", "x STRING\nNA\nNO"),
        ("NA\nNULL", "x STRING\nNA\nNULL"),
        ("1\n2\n#DIV/0!", "x STRING\n1\n2\n#DIV/0!"),
        (" a \nb", "x STRING\n a \nb"),
        ("\"a\r\nb\"", "x STRING\na\r\nb"),
        ("2024-01-02\n2024-01-02 03:04", "x TIMESTAMP\n2024-01-02T00:00:00\n2024-01-02T03:04:00"),
        ("2024-01-02T03:04+01:00", "x TIMESTAMPTZ\n2024-01-02T02:04:00Z"),
        ("2024-01-02 03:04Z\n2024-01-02 03:04", "x STRING\n2024-01-02 03:04Z\n2024-01-02 03:04"),
        ("2024-01-02 03:04:05.123456789", "x STRING\n2024-01-02 03:04:05.123456789"),
    ] {
        assert_eq!(csv_with(&format!("x\n{values}\n"), "--header-line 1"), expected);
    }
    assert_eq!(csv("a\tb\n(1,2)\t(5)\n(10,20)\t(6)\n"), "a STRING, b STRING\n(1,2)|(5)\n(10,20)|(6)");
    assert_eq!(csv(",a\n0,x\n1,y\n"), "column_1 BIGINT, a STRING\n0|x\n1|y");
    assert_eq!(csv("land,2023,2024\nNO,1,2\n"), "land STRING, 2023 BIGINT, 2024 BIGINT\nNO|1|2");
    assert_eq!(csv("a\tb\n\"Big\" Al\t5\"\n"), "a STRING, b STRING\n\"Big\" Al|5\"");
}

#[test]
fn the_last_value_of_a_long_file_counts_too() {
    let rows = "1,\"two\r\nlines\"\r\n".repeat(70_000);
    let loaded = csv(&format!("a,b\r\n{rows}007,x\r\n"));
    assert!(loaded == format!("a STRING, b STRING\n{}007|x", "1|two\r\nlines\n".repeat(70_000)));
    assert_starts(csv(&format!("a,b\r\n{rows}1\r\n")), "a.csv, line 140002: 1 field, but");

    let documents = vec!["{\"a\":1.25,\"b\":\"é\\n\"}"; 60_000];
    let expected = format!("a DOUBLE, b STRING{}", "\n1.25|é\n".repeat(60_000));
    assert!(json(&documents.join("\n")) == expected);
    assert!(json(&format!("[{}]", documents.join(","))) == expected);
}

#[test]
fn what_is_ambiguous_needs_a_flag() {
    for (text, refusal, flags, rows) in [
        ("d\n01/02/2024\n", "line 2: column 'd': '01/02/2024' may have", "--date-order mdy", "d DATE\n2024-01-02"),
        ("n,m\n\"1,234\",1\n", "line 2: column 'n': '1,234' may have", "--decimal point", "n BIGINT, m BIGINT\n1234|1"),
        ("n;m\n1.234;1\n", "line 2: column 'n': '1.234' may have", "--decimal .", "n DOUBLE, m BIGINT\n1.234|1"),
        ("n;m\n1,234;x\n", "line 2: column 'n': '1,234' may have", "--decimal ,", "n DOUBLE, m STRING\n1.234|x"),
        (
            "s\n\"\"\na;b\n",
            "line 1: this may be the header",
            "--columns s --delimiter tab --empty-strings keep",
            "s STRING\ns\n\na;b",
        ),
        ("1,x\n2,y\n", "line 1: this looks like data", "--columns a,b", "a BIGINT, b STRING\n1|x\n2|y"),
        (
            "who\nLee, Al\nKim, Jo\n",
            "line 1: this may be the header",
            "--delimiter tab --header-line 1",
            "who STRING\nLee, Al\nKim, Jo",
        ),
        ("Staff\na,b\nx,y\n", "line 1: this may be the header", "--header-line 2", "a STRING, b STRING\nx|y"),
        (
            "a,b\nx,1\nTotal,1\n",
            "line 3: this looks like a row of",
            "--keep-all-rows",
            "a STRING, b BIGINT\nx|1\nTotal|1",
        ),
        ("a,b\n,kg\nx,1\n", "line 2: this has words", "--keep-all-rows", "a STRING, b STRING\nNULL|kg\nx|1"),
        ("a,b\nx,y\na,b\n", "line 3: this repeats", "--keep-all-rows", "a STRING, b STRING\nx|y\na|b"),
    ] {
        assert_starts(csv(text), &format!("a.csv, {refusal}"));
        assert_eq!(csv_with(text, flags), rows);
    }
    assert_eq!(csv("a,b\n1/2/2024,1/13/2024\n"), "a DATE, b DATE\n2024-01-02|2024-01-13");
    assert_eq!(csv("a;b\n1.234;0,5\n"), "a BIGINT, b DOUBLE\n1234|0.5");
    assert_eq!(csv("a,b\n1.234,x\n"), "a DOUBLE, b STRING\n1.234|x");
}

#[test]
fn an_empty_row_that_may_be_data_is_kept_or_skipped_only_on_request() {
    for (text, kept, skipped) in [
        ("a;b\n1;x\n;\n2;y\n", "a BIGINT, b STRING\n1|x\nNULL|NULL\n2|y", "a BIGINT, b STRING\n1|x\n2|y"),
        ("a\tb\n1\tx\n\t\n", "a BIGINT, b STRING\n1|x\nNULL|NULL", "a BIGINT, b STRING\n1|x"),
        ("a,b\n\n\"\",\"\"\n1,2\n", "a BIGINT, b BIGINT\nNULL|NULL\n1|2", "a BIGINT, b BIGINT\n1|2"),
        ("a\r\n1\r\n\r\n2\r\n", "a BIGINT\n1\nNULL\n2", "a BIGINT\n1\n2"),
    ] {
        assert_starts(csv(text), "a.csv, line 3: this row is empty");
        assert_eq!(csv_with(text, "--empty-rows keep"), kept);
        assert_eq!(csv_with(text, "--empty-rows skip"), skipped);
    }
    assert_eq!(csv("a,b\n1,x\n,\n,\n"), "a BIGINT, b STRING\n1|x");
    assert_starts(csv("a,b\n1,x\n,\n,\n2,y\n"), "a.csv, line 3: this row is empty");
    assert_eq!(csv("a\n1\n\"\"\n2\n\n"), "a BIGINT\n1\nNULL\n2");
    assert_eq!(csv_with("sep=;\r\n1\r\n", "--columns a"), "a BIGINT\n1");
}

#[test]
fn a_quoted_nothing_is_what_its_writer_means_or_needs_a_flag() {
    let last_value = |text: &str, flags: &str| {
        let loaded = csv_with(text, &format!("--header-line 1 --empty-rows keep {flags}"));
        loaded.rsplit(['\n', '|']).next().unwrap().to_owned()
    };
    for (text, meaning) in [
        ("n,s\n1,a\n2,\"\"\n", Some("")),
        ("\"n\",\"s\"\n,\"a\"\n2,\"\"\n", Some("")),
        ("s\na\n\n\"\"\n", Some("")),
        ("\"n\",\"s\"\n\"1\",\"a\"\n\"2\",\"\"\n", Some("NULL")),
        ("\"n\",\"s\"\n\"\",\"a\"\n2,\"\"\n", Some("NULL")),
        ("\"n\",\"s\"\n1,\"a\"\n2,\"\"\n", None),
        ("\"r\",\"s\"\n\"x\",\"a\"\n\"y\",\"\"\n", None),
        ("\"n\",\"zip\",\"s\"\n1,\"1\",\"a\"\n2,\"\",\"\"\n", None),
        ("s\na\n\"\"\n", None),
        ("s\n007\n\"\"\n", None),
    ] {
        match meaning {
            Some(meaning) => assert_eq!(last_value(text, ""), meaning, "{text}"),
            None => assert_starts(last_value(text, ""), "a.csv, line 3: column '"),
        }
        assert_eq!(last_value(text, "--empty-strings keep"), "", "{text}");
        assert_eq!(last_value(text, "--empty-strings null"), "NULL", "{text}");
    }
}

#[test]
fn a_number_too_small_for_its_column_does_not_become_zero() {
    for (data_type, smallest, too_small) in
        [(DataType::Float32, "1e-45", "-1e-60"), (DataType::Float64, "5e-324", "1e-330")]
    {
        let load = |value| {
            read_files(&[("a.csv", format!("x\n{value}\n").as_bytes())], table(&[("x", data_type.clone())]), "")
        };
        assert!(load(smallest).ends_with(smallest) && load("0e-60").ends_with("0.0"));
        assert_starts(load(too_small), &format!("a.csv, line 2: column 'x': '{too_small}' does not fit"));
    }
}

#[test]
fn a_header_needs_evidence_where_one_is_in_doubt() {
    for text in ["Al\nBo\n", "name\nAl\n", "Al\n", "2020\n2021\n", "2020\n5\n", "NA\n1\n2\n", "Oslo,2023\nRome,2024\n"]
    {
        let refusal = csv(text);
        assert!(refusal.contains("--header-line") && refusal.contains("--columns"), "{refusal}");
    }
    assert_starts(csv("Al,1990,2020\nBo,1985,2021\n"), "a.csv, line 1: this looks like data");
    for remark in ["# made by x, y\n", "// made by x, y\n", "Report, March\n\n"] {
        assert_eq!(csv(&format!("{remark}id,s\n1,a\n")), "id BIGINT, s STRING\n1|a");
    }
    assert_eq!(csv("# a,b\n2020,2021\n1,2\n"), "2020 BIGINT, 2021 BIGINT\n1|2");
    assert_starts(csv("# a,b\nname,city\nx,y\n"), "a.csv, line 1: this may be the header, or a comment");
    assert!(!csv("\"# of items\",name\nunknown,bob\n1,x\n2,y\n").starts_with("unknown"));
    assert_eq!(csv("#id,s\n1,a\n2,b\n"), "#id BIGINT, s STRING\n1|a\n2|b");
    assert_eq!(csv("n\n1\nNA\n"), "n BIGINT\n1\nNULL");
    assert_eq!(csv_with("Al\nBo\n", "--columns name"), "name STRING\nAl\nBo");
    assert_eq!(csv_with("name\nAl\n", "--header-line 1"), "name STRING\nAl");
    assert_eq!(read_files(&[("a.csv", b"Name\nAl\n")], table(&[("name", DataType::Utf8)]), ""), "name STRING\nAl");
}

#[test]
fn quotes_in_a_tsv_are_read_as_the_whole_file_shows() {
    let tsv = |rows: &str, flags| {
        let loaded = read_files(&[("a.tsv", format!("id\tnote\n{rows}\n").as_bytes())], None, flags);
        loaded.trim_start_matches("id BIGINT, note STRING\n").to_owned()
    };
    for (rows, expected) in [
        ("1\t\"open\n2\tx\n3\t\"Heroes\"", "1|\"open\n2|x\n3|\"Heroes\""),
        ("1\t5\" disk\n2\t\"Heroes\"\n3\tx", "1|5\" disk\n2|\"Heroes\"\n3|x"),
        ("1\t\"two\nlines\"\n2\t\"a\tb\"\n3\tx", "1|two\nlines\n2|a\tb\n3|x"),
        ("1\t\"5\"\" disk\"\n2\tx", "1|5\" disk\n2|x"),
        ("1\t\"a\"\n2\t\"b\"", "1|a\n2|b"),
    ] {
        assert_eq!(tsv(rows, ""), expected);
    }
    for (rows, on, off) in [
        ("1\t\"open\n2\t5\"", "1|open\n2\t5", "1|\"open\n2|5\""),
        ("1\t\"\n2\t\"\n3\tx", "1|\n2\t\n3|x", "1|\"\n2|\"\n3|x"),
        ("1\t\"Heroes\"\n2\tLow", "1|Heroes\n2|Low", "1|\"Heroes\"\n2|Low"),
    ] {
        assert_starts(tsv(rows, ""), "a.tsv, line 2: a field starts with \"");
        assert_eq!((tsv(rows, "--quotes on"), tsv(rows, "--quotes off")), (on.into(), off.into()));
    }
    let far = format!("1\t\"open\n{}3\t5\"", "2\tx\n".repeat(200_000));
    assert_starts(tsv(&far, ""), "a.tsv, line 2: a field starts with \"");
}

#[test]
fn a_time_keeps_its_digits_or_is_refused() {
    let time = DataType::Time64(TimeUnit::Microsecond);
    let columns = [("at", time.clone()), ("all", DataType::new_list(time, true))];
    let load = |row: &str| read_files(&[("a.csv", format!("at;all\n{row}\n").as_bytes())], table(&columns), "");
    assert!(load("1:02:03.123456000 PM;").ends_with("\n13:02:03.123456|NULL"));
    for row in ["01:02:03.1234567;", "5;", "23:59:60;", ";[\"01:02:03.1234567\"]"] {
        assert!(load(row).contains("does not fit"), "{}", load(row));
    }
}

#[test]
fn what_is_bad_is_refused_by_line() {
    assert_starts(csv("a,b\n1,x\n2,\"y\n3,z\n"), "a.csv, line 3: field 2 opens a quote");
    assert_starts(csv("a,b\n1,\"5 inch\n2,\"y\"\n"), "a.csv, line 2: field 2 has text after");
    assert_starts(csv("a,b,c\n1,x,y\n2,Lee, Al,\n3,x,y\n"), "a.csv, line 3: 4 fields");
    assert_starts(csv("a,b,c\n1,x,y\n2,x\n"), "a.csv, line 3: 2 fields");
    assert_starts(csv("a,A\n1,2\n"), "a.csv, line 1: two columns are named");
    assert_starts(json("{\"a\":1}\n{\"a\":NaN}\n"), "a.json, line 2: invalid JSON near `NaN}`");
    assert_starts(json("{\"a\":1}\n\n{\"a\":1,\"A\":2}\n"), "a.json, line 3: the key 'A' comes twice");
    assert_starts(json("[{\"a\":1},\n{\"a\":2}"), "a.json, line 2: the file ends before its array");
    assert_starts(json("[{\"a\":1}]\n]"), "a.json, line 2: there is more after");
    assert_starts(json("{\"a\":1}\n5\n"), "a.json, line 2: this is no object");
}

#[test]
fn json_keeps_its_types() {
    let lines = [
        r#"{"id":1,"code":"007","at":"2024-01-02T03:04:05Z","tags":["a"],"any":1,"n":1}"#,
        r#"{"ID":2,"code":"","at":null,"tags":"none","any":"1","n":2.5,"late":true}"#,
    ];
    let expected = "id BIGINT, code STRING, at TIMESTAMPTZ, tags VARIANT, any VARIANT, n DOUBLE, late BOOLEAN\n\
        1|007|2024-01-02T03:04:05Z|[\"a\"]|1|1.0|NULL\n\
        2||NULL|\"none\"|\"1\"|2.5|true";
    for text in [lines.join("\r\n"), format!("[\n{}\n]\n", lines.join(",\n")), lines.join("").replace(',', ",\n  ")] {
        assert_eq!(json(&text), expected);
    }
}

#[test]
fn json_goes_whole_into_a_lone_variant() {
    let whole = |text: &str| {
        read_files(&[("a.json", text.as_bytes())], Some(Schema::new(vec![Shape::VARIANT.to_field("v")])), "")
    };
    assert_eq!(whole("{\"v\": 1}\nnull\n\"x\"\n"), "v VARIANT\n{\"v\": 1}\nnull\n\"x\"");
    assert_eq!(whole("[1, [2]]"), "v VARIANT\n1\n[2]");
    assert_eq!(whole("[1]\n[2]\n"), "v VARIANT\n[1]\n[2]");
}

#[test]
fn an_existing_table_decides_the_types() {
    let columns = [
        ("order_id", DataType::Int8),
        ("code", DataType::Utf8),
        ("price", DataType::Decimal128(5, 2)),
        ("on", DataType::Date32),
    ];
    let load = |row: &str| {
        read_files(&[("a.csv", format!("Order ID;CODE;price;on\n\n{row}\n").as_bytes())], table(&columns), "")
    };
    assert_eq!(
        load("7,0;1,50;1,5;1.2.2024"),
        "order_id TINYINT, code STRING, price DECIMAL(5, 2), on DATE\n7|1,50|1.50|2024-02-01"
    );
    for (row, refusal) in [
        ("300;;;", "'order_id': '300' does not fit TINYINT"),
        ("1,5;;;", "'order_id': '1.5' does not fit TINYINT"),
        ("1;;1000;", "'price': '1000' does not fit DECIMAL(5, 2)"),
        ("1;;5 kr;", "'price': '5 kr' does not fit"),
        ("1;;;45000", "'on': '45000' does not fit DATE"),
        ("1;;;2024-01-02 03:04", "'on': '2024-01-02 03:04' does not fit DATE"),
    ] {
        assert_starts(load(row), &format!("a.csv, line 3: column {refusal}"));
    }
    assert_starts(
        read_files(&[("a.csv", b"code,cost\nx,1\n")], table(&columns), ""),
        "a.csv: the table has no column 'cost'",
    );
}

#[test]
fn files_are_matched_by_name_and_widened_together() {
    let files: [(&str, &[u8]); 4] =
        [("a.csv", b"a,b\n1,7\n"), ("b.csv", b"B;A\n007;2,5\n"), ("c.csv", b""), ("d.jsonl", b"{\"c\":true}")];
    assert_eq!(read_files(&files, None, ""), "a DOUBLE, b STRING, c BOOLEAN\n1.0|7|NULL\n2.5|007|NULL\nNULL|NULL|true");
}

#[test]
fn a_tsv_is_split_at_another_delimiter_only_on_request() {
    let tsv = |flags| read_files(&[("a.tsv", b"Amount, EUR\n1,50\n2,50\n")], None, flags);
    assert_starts(tsv(""), "a.tsv: it has no tabs");
    assert_eq!(tsv("--delimiter tab"), "Amount, EUR DOUBLE\n1.5\n2.5");
    assert_eq!(tsv("--delimiter ,"), "Amount BIGINT, EUR BIGINT\n1|50\n2|50");
}
