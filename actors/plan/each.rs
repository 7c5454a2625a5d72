//! Makes a row for each file or folder that a glob matches.

use std::path::{Path, PathBuf};

use super::{
    made_ids::{id_with_digest, with_dashes},
    rows::Row,
    values::{Name, Var},
};
use crate::{acceptance::PathPattern, adapters::files::normal, model::JobId};

/// The paths that the glob matches, sorted and relative to the project folder. It stops after `limit` matches.
pub(super) fn matches(glob: &str, project: &Path, state_dir: &Path, limit: usize) -> Result<Vec<String>, String> {
    let folders_only = glob.ends_with('/');
    let (written, matcher) = compile(glob, project)?;
    let written = written.as_path();
    let (start, depth) = PathPattern::reach(written, &['*', '?', '[', '{']);
    // As in a shell, a name that starts with a dot has to be asked for.
    let wants_hidden = written
        .strip_prefix(&start)
        .is_ok_and(|rest| rest.iter().any(|part| part.to_string_lossy().starts_with('.')));
    let state_dir = state_dir.to_owned();
    let root = project.join(&start);
    let no_match = || {
        format!(
            "`{glob}` matches nothing in {} (what .gitignore lists is left out)",
            project.display()
        )
    };
    if !root.exists() {
        return Err(no_match());
    }
    let mut walk = ignore::WalkBuilder::new(&root);
    walk.hidden(!wants_hidden)
        .ignore(false)
        .require_git(false)
        .max_depth(depth);
    walk.filter_entry(move |entry| entry.file_name() != ".git" && entry.path() != state_dir);
    let mut found = Vec::new();
    for entry in walk.build() {
        let entry = entry.map_err(|cause| cause.to_string())?;
        let path: PathBuf = normal(&start.join(entry.path().strip_prefix(&root).unwrap_or(entry.path())));
        // `dir/**` means what is in the folder, and `/` at the end asks for folders alone.
        if matcher.is_match(&path) && !path.as_os_str().is_empty() && (!folders_only || entry.path().is_dir()) {
            found.push(
                path.into_os_string()
                    .into_string()
                    .map_err(|path| format!("the name {} is not UTF-8", path.display()))?,
            );
        }
        if found.len() == limit {
            break;
        }
    }
    if found.is_empty() {
        return Err(no_match());
    }
    found.sort_unstable();
    Ok(found)
}

/// Compiles the glob. Returns it as a path from the project folder, together with its matcher.
fn compile(glob: &str, project: &Path) -> Result<(PathBuf, globset::GlobMatcher), String> {
    let written = normal(Path::new(glob.trim()));
    let written = written.strip_prefix(project).unwrap_or(&written);
    let glob = globset::GlobBuilder::new(&written.to_string_lossy())
        .literal_separator(true)
        .build();
    Ok((
        written.to_owned(),
        glob.map_err(|cause| cause.to_string())?.compile_matcher(),
    ))
}

/// Compiles an entry that starts with `!` into a test of whether it leaves a path out. A folder stands for all in it.
/// Returns `None` for any other entry.
pub(super) fn exclusion(entry: &str, project: &Path) -> Option<Result<impl Fn(&str) -> bool + use<>, String>> {
    let compiled = compile(entry.trim_start().strip_prefix('!')?, project);
    Some(compiled.map(|(_, matcher)| move |path: &str| Path::new(path).ancestors().any(|path| matcher.is_match(path))))
}

/// The row for one match, with the variables `path`, `dir` and `stem`.
pub(super) fn row(path: &str) -> Row {
    let text = |part: Option<&std::ffi::OsStr>| {
        part.and_then(|part| part.to_str())
            .filter(|part| !part.is_empty())
            .unwrap_or(".")
            .to_owned()
    };
    let dir = text(Path::new(path).parent().map(Path::as_os_str));
    let stem = text(Path::new(path).file_stem());
    let vars = [("path", path.to_owned()), ("dir", dir), ("stem", stem)]
        .map(|(key, value)| (key.to_owned(), Var::Text(value)));
    Row {
        id: Some(Name(id(path))),
        vars: vars.into(),
        ..Row::default()
    }
}

/// The job id for a path. It depends on the path alone, so it stays the same when other files come and go. A path that
/// cannot be read back from its id gets a digest, which keeps `a/b`, `a-b` and `A/b` apart.
fn id(path: &str) -> String {
    let readable = with_dashes(path);
    if JobId::is_valid(&readable) && readable.to_ascii_lowercase().replace('-', "/") == path {
        return readable;
    }
    id_with_digest(path)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::testing::seeded(512))]

        #[test]
        fn different_paths_get_different_valid_ids(a in "[aA./_ é-]{1,6}|[a/]{90}", b in "[aA./_ é-]{1,6}") {
            prop_assert!(JobId::is_valid(&id(&a)), "{}", id(&a));
            prop_assert_eq!(a == b, id(&a).eq_ignore_ascii_case(&id(&b)));
        }
    }
}
