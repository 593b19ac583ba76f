//! Runs the tour, and the SQL in the README and the docs: each on a fresh warehouse, in order, in one session.
//!
//! A statement that follows the comment `-- error: TEXT` must fail with TEXT in its message.

use std::path::{Path, PathBuf};

use boathouse_sql::script::split as split_script;
use futures::{StreamExt, stream};

use super::{files_in, report};
use crate::harness::{self, TestServer};

#[test]
fn tour() {
    let script = std::fs::read_to_string("examples/tour.sql").unwrap();
    assert!(!split_script(&script).is_empty());
    report(vec![("examples/tour.sql".into(), harness::run(run_script(&script)))]);
}

#[test]
fn docs() {
    let filter = std::env::var("SLT").unwrap_or_default();
    let pages = files_in("docs", "md").into_iter().chain([PathBuf::from("README.md")]);
    let runs = stream::iter(pages.filter(|page| page.to_string_lossy().contains(&filter)))
        .map(async |page| (page.display().to_string(), run_script(&sql_blocks(&page)).await));
    report(harness::run(runs.buffered(4).collect()));
}

/// The page with all but its `sql` blocks blanked, so that statements keep their line numbers.
fn sql_blocks(page: &Path) -> String {
    let mut script = String::new();
    let mut is_inside = false;
    for line in std::fs::read_to_string(page).unwrap().lines() {
        match line.trim() {
            "```sql" => is_inside = true,
            "```" if is_inside => {
                script.push(';');
                is_inside = false;
            }
            _ if is_inside => script.push_str(line),
            _ => {}
        }
        script.push('\n');
    }
    script
}

async fn run_script(script: &str) -> Vec<String> {
    let server = TestServer::start().await;
    let client = server.session().await;
    let lines: Vec<_> = script.lines().map(str::trim).collect();
    let mut failures = Vec::new();
    for piece in split_script(script) {
        let mut comments = lines[..piece.line - 1].iter().rev().take_while(|line| line.starts_with("--"));
        let expected = comments.find_map(|line| line.strip_prefix("-- error:")).map(str::trim);
        let fault = match (client.execute(piece.text).await.map_err(|status| harness::describe(&status)), expected) {
            (Ok(_), None) => continue,
            (Err(error), Some(expected)) if error.contains(expected) => continue,
            (Ok(_), Some(expected)) => format!("should have failed with: {expected}"),
            (Err(error), Some(expected)) => format!("{error}\nshould have said: {expected}"),
            (Err(error), None) => error,
        };
        failures.push(format!("line {}: {}\n{fault}\n", piece.line, piece.text));
    }
    server.stop().await;
    failures
}
