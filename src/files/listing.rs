//! From the command line's files, folders and patterns to the files to load.

use std::collections::HashSet;
use std::ffi::OsStr;
use std::path::{Component, Path, PathBuf};

use boathouse_base::error::{Error, Result};
use walkdir::WalkDir;

use crate::input::{Content, Input, ending};

/// What Hadoop and Spark leave beside their data, and a shell's `*` picks up.
const MARKER_PREFIXES: [&str; 8] = [
    "_SUCCESS",
    "_temporary",
    "_metadata",
    "_common_metadata",
    "_started_",
    "_committed_",
    "_spark_metadata",
    "_impala_",
];

/// A hidden name with one of these words only describes the other files.
const DESCRIPTION_WORDS: &str = "info log logs manifest meta metadata readme schema stats summary";

/// Refuses a path that must not be looked at.
type Guard<'a> = &'a dyn Fn(&Path) -> Result<()>;

pub fn list_files(arguments: &[PathBuf]) -> Result<Vec<Input>> {
    list_files_if(arguments, &|_| Ok(()))
}

/// `guard` sees every file and folder that a pattern or a folder leads to.
pub fn list_files_if(arguments: &[PathBuf], guard: Guard<'_>) -> Result<Vec<Input>> {
    // A pattern such as `**` matches a folder and also the files in it.
    let mut seen: HashSet<PathBuf> = arguments.iter().cloned().collect();
    let mut inputs = Vec::new();
    for argument in arguments {
        if arguments.len() > 1 && argument.extension().is_none() && is_marker(argument) {
            continue;
        }
        let Some(paths) = expand(argument, guard).map_err(|error| error.context(argument.display()))? else {
            inputs.push(Input::open(argument)?);
            continue;
        };
        // A hidden folder that is named too is listed in its own turn.
        let is_named = |path: &Path| has_underscore(path) && arguments.iter().any(|named| named == path);
        let start = fixed_start(argument);
        let paths =
            paths.into_iter().filter(|path| !unspelled(&start, path).any(is_named) && seen.insert(path.clone()));
        // A pattern such as `_*.csv` asks for hidden names.
        let asks_for_hidden = unspelled(&start, argument).any(|part| has_underscore(part) || is_backup(part));
        let paths = if asks_for_hidden { paths.collect() } else { without_side_files(&start, paths.collect())? };
        let found = paths.iter().map(|path| Input::open(path)).collect::<Result<Vec<_>>>()?;
        refuse_mixed(&found)?;
        inputs.extend(found);
    }
    if inputs.is_empty() {
        let names: Vec<_> = arguments.iter().map(|argument| argument.display().to_string()).collect();
        return Err(Error::not_found(format!("{}: there is no file to load in it", names.join(", "))));
    }
    Ok(inputs)
}

/// `None` for what is neither a folder nor a pattern.
fn expand(argument: &Path, guard: Guard<'_>) -> Result<Option<Vec<PathBuf>>> {
    if argument.is_dir() {
        return files_under(argument, guard).map(Some);
    }
    let Some(pattern) = argument.to_str().filter(|text| text.contains(['*', '?', '[']) && !argument.exists()) else {
        return Ok(None);
    };
    let fixed = fixed_start(argument);
    if pattern.contains("**") {
        refuse_loops(&Path::new(".").join(&fixed), guard)?;
    }
    // Before a name is matched in a folder, or the error would tell whether a refused folder holds it.
    for parts in fixed.iter().count() + 1..argument.iter().count() {
        let start = argument.iter().take(parts).collect::<PathBuf>();
        let matches = glob::glob(&start.to_string_lossy()).map_err(Error::invalid)?;
        matches.flatten().filter(|path| path.is_dir()).try_for_each(|folder| guard(&folder))?;
    }
    let mut files = Vec::new();
    for path in glob::glob(pattern).map_err(Error::invalid)? {
        let path = path.map_err(|error| guard(error.path()).err().unwrap_or_else(|| Error::invalid(error)))?;
        guard(&path)?;
        unspelled(&fixed, &path).try_for_each(refuse_table_metadata)?;
        if !unspelled(&fixed, &path).any(is_hidden) {
            files.extend(files_under(&path, guard)?);
        }
    }
    if files.is_empty() {
        return Err(Error::not_found("no such file"));
    }
    Ok(Some(files))
}

/// A folder, or a pattern up to its first wildcard.
fn fixed_start(argument: &Path) -> PathBuf {
    let is_fixed = |part: &&OsStr| !part.to_string_lossy().contains(['*', '?', '[']) || argument.exists();
    argument.iter().take_while(is_fixed).collect()
}

/// `path` and those of its folders that lie below an argument's fixed `start`. A pattern's matches lack its leading `./`.
fn unspelled<'a>(start: &Path, path: &'a Path) -> impl Iterator<Item = &'a Path> + use<'a> {
    let depth = |path: &Path| path.components().filter(|part| *part != Component::CurDir).count();
    path.ancestors().take(depth(path).saturating_sub(depth(start)))
}

/// `**` would follow a link to a folder above it round and round, and find each file every time.
fn refuse_loops(root: &Path, guard: Guard<'_>) -> Result<()> {
    for entry in WalkDir::new(root).follow_links(true) {
        boathouse_base::interrupt::checkpoint()?;
        match entry {
            Ok(entry) if entry.file_type().is_dir() => guard(entry.path())?,
            Err(error) if error.loop_ancestor().is_some() => {
                error.path().map_or(Ok(()), guard)?;
                return Err(Error::invalid(error));
            }
            _ => {}
        }
    }
    Ok(())
}

fn files_under(root: &Path, guard: Guard<'_>) -> Result<Vec<PathBuf>> {
    let mut entries = WalkDir::new(root).follow_links(true).sort_by_file_name().into_iter();
    let mut files = Vec::new();
    while let Some(entry) = entries.next() {
        let entry = entry.map_err(|error| {
            error.path().and_then(|path| guard(path).err()).unwrap_or_else(|| Error::invalid(error))
        })?;
        guard(entry.path())?;
        boathouse_base::interrupt::checkpoint()?;
        refuse_table_metadata(entry.path())?;
        match (entry.depth() > 0 && is_hidden(entry.path()), entry.file_type().is_dir()) {
            (true, true) => entries.skip_current_dir(),
            (false, false) => files.push(entry.into_path()),
            _ => {}
        }
    }
    Ok(files)
}

fn is_hidden(path: &Path) -> bool {
    file_name(path).starts_with('.') || (is_marker(path) && (path.is_dir() || path.extension().is_none()))
}

fn is_marker(path: &Path) -> bool {
    MARKER_PREFIXES.iter().any(|prefix| file_name(path).starts_with(prefix))
}

/// Hive and Spark leave such names out, unless they are a partition's.
fn has_underscore(path: &Path) -> bool {
    let name = file_name(path);
    name.starts_with('_') && !name.contains('=')
}

/// An editor's copy of a file, or its lock.
fn is_backup(path: &Path) -> bool {
    let name = file_name(path);
    name.starts_with("~$") || name.ends_with('~') || name.ends_with(".bak")
}

/// Leaves out files such as `_manifest.json` and `_logs/run.txt`, and refuses the other hidden ones, which may be data.
fn without_side_files(start: &Path, paths: Vec<PathBuf>) -> Result<Vec<PathBuf>> {
    let is_aside = |path: &PathBuf| is_backup(path) || unspelled(start, path).any(has_underscore);
    let (side_files, data): (Vec<_>, Vec<_>) = paths.into_iter().partition(is_aside);
    let endings: HashSet<_> = data.iter().map(|path| ending(&file_name(path))).collect();
    let describes = |path: &Path| {
        let name = file_name(path).to_ascii_lowercase();
        let mut words = name.split(|c: char| !c.is_alphanumeric());
        has_underscore(path) && words.any(|word| DESCRIPTION_WORDS.split(' ').any(|known| known == word))
    };
    let may_be_data = |path: &&PathBuf| {
        let is_description = unspelled(start, path).any(describes) && !endings.contains(&ending(&file_name(path)));
        !is_description && !path.metadata().is_ok_and(|file| file.len() == 0)
    };
    match side_files.iter().find(may_be_data) {
        Some(path) => Err(Error::invalid(format!(
            "{} may hold rows, or only repeat or describe the other files. To load it, name it or its folder too. To \
             leave it out, give a pattern such as 'FOLDER/**/[!_~]*.csv', or for a folder 'FOLDER/[!_]*'.",
            path.display()
        ))),
        None => Ok(data),
    }
}

/// A table's folder also holds the rows that were deleted or replaced, and only its metadata tells which.
fn refuse_table_metadata(path: &Path) -> Result<()> {
    let format = match file_name(path).as_str() {
        "_delta_log" => "Delta Lake",
        ".hoodie" => "Hudi",
        "schema-0" => "Paimon",
        name if name.ends_with(".metadata.json") => "Iceberg",
        _ => return Ok(()),
    };
    Err(Error::unsupported(format!(
        "{} shows that this is a table in the {format} format, whose files also hold deleted rows. Read it as a table, or \
         export it first.",
        path.display()
    )))
}

/// Text beside Parquet is a README or a manifest more often than it is data.
fn refuse_mixed(found: &[Input]) -> Result<()> {
    let first =
        |is_text| found.iter().find(|input| input.size_bytes > 0 && (input.content == Content::Text) == is_text);
    match (first(true), first(false)) {
        (Some(text), Some(other)) => Err(Error::invalid(format!(
            "{} is text, and {} is not. Name the files to load, or give a pattern such as 'FOLDER/**/*.parquet'.",
            text.name, other.name
        ))),
        _ => Ok(()),
    }
}

fn file_name(path: &Path) -> String {
    path.file_name().unwrap_or_default().to_string_lossy().into_owned()
}
