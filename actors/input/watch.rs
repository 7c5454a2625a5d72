//! Checks watches as they are written, wherever that is.

use std::{collections::HashSet, io::Read, path::Path};

use regex::{Regex, RegexBuilder};

use super::{
    locate::KeyPath,
    source::{Fault, Format, Source},
};
use crate::model::{Error, ErrorCode, JobId, Result, SemanticMode, WatchKind, WatchSpec};

/// The most watches in one group.
const MOST_MEMBERS: usize = 16;
/// The most bytes in any one of a watch's texts, such as its command.
const LONGEST_TEXT: usize = 16 << 10;

/// Something to watch: a file, a command, a batch or one of its jobs, or a group of other watches, which may be an
/// obligation that says what is then owed. `docs/guides/watches.md` has the keys.
#[derive(Clone, Debug)]
pub struct Watch(pub(crate) WatchSpec);

impl Watch {
    /// Reads a watch from a TOML, JSON or YAML file.
    pub fn from_file(path: impl AsRef<Path>) -> Result<Self, Error> {
        let path = path.as_ref();
        Self::parse(&Source::read(path, Format::of(path)?, ErrorCode::Usage)?)
    }

    /// Reads a watch from JSON.
    pub fn from_json(json: impl Read) -> Result<Self, Error> {
        Self::parse(&Source::without_a_file(
            "the watch",
            json,
            Format::Json,
            ErrorCode::Usage,
        )?)
    }

    /// Warns of what is allowed in this watch, and probably a mistake.
    pub fn warnings(&self) -> Vec<String> {
        watch_warnings(&self.0)
    }

    fn parse(source: &Source) -> Result<Self> {
        let spec = source.parse()?;
        check(&spec).map_err(|fault| source.error(&fault))?;
        Ok(Self(spec))
    }
}

/// Compiles a watch's pattern. `^` and `$` hold at each line's ends, so that many lines can be searched at once.
pub(crate) fn line_pattern(source: &str) -> Result<Regex, regex::Error> {
    RegexBuilder::new(source).multi_line(true).crlf(true).build()
}

/// Checks the watches of a plan or of the settings. `list` is the key that they stand under, for the fault's path. They
/// need ids, since they are known by them after a restart.
pub(crate) fn check_all(specs: &[WatchSpec], list: &str) -> Result<(), Fault> {
    let mut earlier = HashSet::new();
    for (index, spec) in specs.iter().enumerate() {
        let place = KeyPath::of(list).index(index);
        check(spec).map_err(|fault| fault.under(&place))?;
        if let Some(member) = spec.members.iter().find(|member| !earlier.contains(*member)) {
            return Err(Fault(
                place.key("members"),
                format!("`{member}` names no watch above this one"),
            ));
        }
        let id = spec
            .id
            .as_ref()
            .ok_or_else(|| Fault(place.clone(), "missing key `id`".into()))?;
        if !earlier.insert(id) {
            return Err(Fault(place.key("id"), format!("another watch has the id `{id}`")));
        }
    }
    Ok(())
}

/// Checks one watch: it must follow exactly one thing, and have only keys that apply to that.
fn check(spec: &WatchSpec) -> Result<(), Fault> {
    let WatchSpec {
        id,
        path,
        cmd,
        batch,
        job,
        members,
        owed,
        ok_pattern,
        fail_pattern,
        objective,
        ..
    } = spec;
    let is_run = batch.is_some() || job.is_some();
    let is_set = !members.is_empty() || owed.is_some();
    if [path.is_some(), cmd.is_some(), is_run, is_set]
        .into_iter()
        .filter(|given| *given)
        .count()
        != 1
    {
        let cause = "a watch follows one thing: give it `path`, `cmd`, `batch` (or `job`), or `members` (or `owed`)";
        return Err(Fault(KeyPath::default(), cause.into()));
    }
    let path = path.as_ref().map(|path| path.to_string_lossy().into_owned());
    let texts = [
        ("path", &path),
        ("cmd", cmd),
        ("batch", batch),
        ("job", job),
        ("owed", owed),
        ("objective", objective),
    ];
    for (key, text) in texts {
        if let Some(text) = text {
            check_text(text).map_err(|cause| Fault(KeyPath::of(key), cause))?;
        }
    }
    for (key, pattern) in [("okPattern", ok_pattern), ("failPattern", fail_pattern)] {
        if let Some(pattern) = pattern {
            check_pattern(pattern).map_err(|cause| Fault(KeyPath::of(key), cause))?;
        }
    }

    let reads_text = matches!(spec.kind(), WatchKind::File | WatchKind::Command);
    let only_text = "applies only to a watch with `path` or `cmd`";
    let rules = [
        (
            "id",
            id.as_deref().is_none_or(JobId::is_valid),
            "must be 1 to 80 of A-Za-z0-9._-, start with a letter or digit, and hold no `..`",
        ),
        ("okPattern", reads_text || ok_pattern.is_none(), only_text),
        ("failPattern", reads_text || fail_pattern.is_none(), only_text),
        ("settle", reads_text || spec.settle.is_none(), only_text),
        (
            "semanticMode",
            reads_text || spec.semantic_mode == SemanticMode::Off,
            only_text,
        ),
        ("members", members.len() <= MOST_MEMBERS, "a group has at most 16"),
        (
            "readyWhen",
            is_set || spec.ready_when.is_none(),
            "applies only to a watch with `members`",
        ),
        (
            "silence",
            spec.silence.is_none_or(|silence| !silence.0.is_zero()),
            "must be longer than 0s",
        ),
        (
            "intervalMs",
            spec.interval_ms.is_none_or(|ms| ms >= 100),
            "the interval must be 100 ms or more",
        ),
        (
            "timeoutMs",
            spec.timeout_ms.is_none_or(|ms| (1000..=30_000).contains(&ms)),
            "the timeout must be 1 to 30 s",
        ),
    ];
    for (key, holds, rule) in rules {
        if !holds {
            return Err(Fault(KeyPath::of(key), rule.into()));
        }
    }
    Ok(())
}

/// Refuses a text that is blank, is too long or holds a NUL.
fn check_text(text: &str) -> Result<(), String> {
    if text.trim().is_empty() {
        Err("it is empty; write something, or leave the key out".into())
    } else if text.len() > LONGEST_TEXT {
        Err(format!("it is past the limit of {} KiB", LONGEST_TEXT >> 10))
    } else if text.contains('\0') {
        Err("it holds a NUL".into())
    } else {
        Ok(())
    }
}

/// Refuses a pattern that is no regex for a single line.
fn check_pattern(pattern: &str) -> Result<(), String> {
    check_text(pattern)?;
    if pattern.contains('\n') {
        return Err("it holds a line break, and is matched against one line at a time".into());
    }
    line_pattern(pattern).map_err(|error| error.to_string())?;
    Ok(())
}

/// Warns of what is allowed in a watch, and probably a mistake.
pub(crate) fn watch_warnings(spec: &WatchSpec) -> Vec<String> {
    let has_a_secret = spec
        .cmd
        .as_ref()
        .is_some_and(|script| crate::model::redact::redact(script) != *script);
    let never_ends = spec.path.is_some() && spec.ok_pattern.is_none() && spec.fail_pattern.is_none();
    let never_succeeds = spec.ok_pattern.is_none() && spec.fail_pattern.is_some();
    let warnings = [
        (
            has_a_secret,
            "the command seems to hold a secret, and its text is stored; pass secrets in the environment",
        ),
        (never_ends, "it has no pattern, so it can neither succeed nor fail"),
        (
            never_succeeds,
            "it has a pattern for failure and none for success, so it cannot succeed",
        ),
    ];
    warnings
        .into_iter()
        .filter(|(applies, _)| *applies)
        .map(|(_, warning)| warning.to_owned())
        .collect()
}
