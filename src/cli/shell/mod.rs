//! The interactive shell: reads statements and commands, and keeps their history.

mod completion;

use std::path::{Path, PathBuf};

use boathouse_base::error::{Error, ErrorKind, Result};
use boathouse_files::text::TextEncoding;
use boathouse_sql::script;
use clap::ValueEnum;
use rustyline::error::ReadlineError;
use rustyline::history::FileHistory;
use rustyline::{CompletionType, Config};

use self::completion::Completion;
use super::client::Client;
use super::locate::may_hold_secret;
use super::output::Format;
use super::statements::Runner;
use super::{sql, terminal};

const PROMPT: &str = "boathouse> ";
const CONTINUATION_PROMPT: &str = "      ...> ";
const MAX_HISTORY_ENTRIES: usize = 2000;
const HELP: &str = "\
End each statement with a semicolon. Tab completes names, Ctrl-R searches the
history, and Ctrl-C cancels.

  \\d [TABLE]                list the tables, or describe one
  \\format table|csv|jsonl   choose how results are printed
  \\i FILE                   run a script
  \\q                        leave, as Ctrl-D does";

type Editor = rustyline::Editor<Completion, FileHistory>;

pub async fn run(client: &mut Client, format: Format, encoding: TextEncoding) -> Result<()> {
    let config = Config::builder().completion_type(CompletionType::List).max_history_size(MAX_HISTORY_ENTRIES);
    let mut editor = config.and_then(|config| Editor::with_config(config.build())).map_err(Error::unavailable)?;
    // The shell works without its history, as on a read-only home folder.
    let history = history_file();
    _ = history.as_ref().map(|file| editor.load_history(file));
    let mut runner = Runner { format, is_interactive: true };

    terminal::print_line(concat!("Boathouse ", env!("CARGO_PKG_VERSION"), ". Type \\? for help."))?;
    while let Some(input) = tokio::task::block_in_place(|| read_input(&mut editor, client))? {
        if !may_hold_secret(&input) && editor.add_history_entry(input.trim_end()).unwrap_or(false) {
            _ = history.as_ref().map(|file| editor.append_history(file));
        }
        let outcome = match as_command(&input) {
            Some((command, "")) if is_among(command, &["\\q", "quit", "exit"]) => break,
            Some((command, argument)) => run_command(client, &mut runner, encoding, command, argument).await,
            None => runner.run_script(client, &input, None).await,
        };
        let Err(error) = outcome else { continue };
        if error.kind() == ErrorKind::Cancelled {
            // The terminal has echoed ^C.
            terminal::note("");
        }
        terminal::report(&error);
        if error.kind() == ErrorKind::PermissionDenied && client.renew_lost_session().await {
            terminal::note(
                "Started a new session, without the old one's USE, SET, transaction and temporary tables. Try again.",
            );
        }
    }
    Ok(())
}

fn history_file() -> Option<PathBuf> {
    let in_home = || Some(std::env::home_dir()?.join(".boathouse_history"));
    std::env::var_os("BOATHOUSE_HISTORY").map(PathBuf::from).or_else(in_home)
}

/// Reads lines until they make a command or whole statements. `None` is the end of the input.
fn read_input(editor: &mut Editor, client: &Client) -> Result<Option<String>> {
    let mut input = String::new();
    loop {
        editor.set_helper(Some(Completion { client: client.clone(), earlier_lines: input.clone() }));
        match editor.readline(if input.is_empty() { PROMPT } else { CONTINUATION_PROMPT }) {
            Ok(line) => {
                if !input.is_empty() && !line.trim_start().starts_with('.') && as_command(&line).is_some() {
                    terminal::note(
                        "The statement above is still open. End it with a semicolon, or drop it with Ctrl-C.",
                    );
                }
                input.extend([&line, "\n"]);
            }
            Err(ReadlineError::Interrupted) => return Ok(Some(String::new())),
            Err(ReadlineError::Eof) if input.is_empty() => return Ok(None),
            Err(ReadlineError::Eof) => {
                terminal::note("The statement had no semicolon, and was not run.");
                return Ok(None);
            }
            Err(error) => return Err(Error::unavailable(format!("cannot read from the terminal: {error}"))),
        }
        if as_command(&input).is_some() || script::is_complete(&input) {
            return Ok(Some(input));
        }
    }
}

/// A command of the shell's own and its argument. Other shells start theirs with a dot, which no statement does.
fn as_command(input: &str) -> Option<(&str, &str)> {
    let input = input.trim().trim_end_matches(';');
    let (command, argument) = input.split_once(char::is_whitespace).unwrap_or((input, ""));
    (command.starts_with(['\\', '.']) || is_among(input, &["quit", "exit", "help"])).then(|| (command, argument.trim()))
}

fn is_among(word: &str, words: &[&str]) -> bool {
    words.iter().any(|known| known.eq_ignore_ascii_case(word))
}

async fn run_command(
    client: &Client,
    runner: &mut Runner,
    encoding: TextEncoding,
    command: &str,
    argument: &str,
) -> Result<()> {
    match (command.to_ascii_lowercase().as_str(), argument) {
        ("\\?" | "\\h" | "\\help" | "help", _) => terminal::print_line(HELP),
        ("\\d" | "\\dt", "") => runner.run_script(client, "SHOW TABLES", None).await,
        ("\\d", table) => runner.run_script(client, &format!("DESCRIBE {table}"), None).await,
        ("\\format", name) => {
            runner.format =
                Format::from_str(name, true).map_err(|_| Error::invalid("\\format takes table, csv or jsonl."))?;
            Ok(())
        }
        ("\\i", "") => Err(Error::invalid("\\i takes the name of a script.")),
        ("\\i", file) => {
            runner.run_script(client, &sql::read_script(Path::new(file), encoding)?, Some(Path::new(file))).await
        }
        _ => Err(Error::invalid(format!("unknown command {command}. Type \\? for help."))),
    }
}
