//! Checks the clauses of a contract that can be read off files and text.

use std::{
    fs, io,
    path::{Path, PathBuf},
};

use regex::bytes::{Regex, RegexBuilder};

use super::{pattern::PathPattern, report::schema_errors};
use crate::{
    adapters::files,
    model::{
        Check, Contract, DeliverableKind, IoContext, JobReport, PathKind, RequiredPath, Result, Size,
        text::{head, some_of},
    },
};

/// The largest file that is searched for a regex.
const LARGEST_SEARCHED: Size = Size(256 << 20);

/// What a worker left behind.
pub(crate) struct Work<'a> {
    pub cwd: &'a Path,
    /// The path of the worker's `worker.md`.
    pub notes: &'a Path,
    pub final_text: &'a str,
    /// The worker's report. The paths of its deliverables are relative to `cwd`.
    pub report: Option<&'a JobReport>,
}

/// Compiles a contract's regex, in which `^` and `$` match at each line. The error is worded for the user.
pub(crate) fn compile_regex(source: &str) -> Result<Regex, String> {
    RegexBuilder::new(source)
        .multi_line(true)
        .crlf(true)
        .build()
        .map_err(|cause| {
            let cause = cause.to_string();
            format!(
                "`{}` is not a valid regex: {}",
                head(source, 200),
                cause.lines().last().unwrap_or_default().trim_start_matches("error: ")
            )
        })
}

/// Checks the clauses on paths, output and the report, and returns a check for each. An error means that the evidence
/// could not be read.
pub(crate) fn check_work(contract: &Contract, work: &Work<'_>) -> Result<Vec<Check>> {
    let mut checks = check_paths(contract, work.cwd)?;
    checks.extend(check_texts(contract, work)?);
    checks.extend(check_report(contract, work));
    Ok(checks)
}

/// Makes the check of one clause. It fails with `fault` if there is one, and otherwise passes with `when_met`.
fn clause_check(key: &str, when_met: String, fault: Option<String>) -> Check {
    Check::new(key, fault.is_none(), fault.unwrap_or(when_met))
}

/// Checks `requiredPaths` and `forbiddenPaths`.
fn check_paths(contract: &Contract, cwd: &Path) -> Result<Vec<Check>> {
    let mut checks = Vec::new();
    for entry in &contract.required_paths {
        let fault = fault_in_required_path(entry, cwd)?;
        checks.push(clause_check("requiredPaths", format!("{} is there", entry.path), fault));
    }
    for written in &contract.forbidden_paths {
        let found = PathPattern::new(written.trim_end_matches('/'), cwd).find().next();
        let found = found.or_else(|| Some(cwd.join(written)).filter(|path| path.is_symlink()));
        let fault = found.map(|path| format!("{} exists, and is forbidden", relative(&path, cwd)));
        checks.push(clause_check("forbiddenPaths", format!("{written} is not there"), fault));
    }
    Ok(checks)
}

/// Reads `worker.md`. It counts as empty if it is missing, or if no clause is about it.
fn read_notes(contract: &Contract, path: &Path) -> Result<Vec<u8>> {
    let is_needed = contract.min_worker_log_bytes.is_some()
        || !contract.required_output_regex.is_empty()
        || !contract.forbidden_output_regex.is_empty();
    if !is_needed {
        return Ok(Vec::new());
    }
    let notes = files::if_present(files::read_regular_file(path, LARGEST_SEARCHED)).cannot("read", path)?;
    Ok(notes.unwrap_or_default())
}

/// Checks the regexes on the output and on the report, and the size of `worker.md`.
fn check_texts(contract: &Contract, work: &Work<'_>) -> Result<Vec<Check>> {
    /// One of the contract's lists of regexes, with the texts that it is about.
    struct RegexClause<'a> {
        key: &'static str,
        regexes: &'a [String],
        /// Whether each regex must match. Otherwise none may.
        wanted: bool,
        texts: &'a [&'a [u8]],
        /// What a message calls the texts.
        place: &'static str,
    }

    let notes = read_notes(contract, work.notes)?;
    let output = [notes.as_slice(), work.final_text.as_bytes()];
    let report = work.report.map(report_texts).unwrap_or_default();
    let clauses = [
        RegexClause {
            key: "requiredOutputRegex",
            regexes: &contract.required_output_regex,
            wanted: true,
            texts: &output,
            place: "worker.md and the final text",
        },
        RegexClause {
            key: "forbiddenOutputRegex",
            regexes: &contract.forbidden_output_regex,
            wanted: false,
            texts: &output,
            place: "worker.md and the final text",
        },
        RegexClause {
            key: "requiredReportRegex",
            regexes: &contract.required_report_regex,
            wanted: true,
            texts: &report,
            place: "the report",
        },
        RegexClause {
            key: "forbiddenReportRegex",
            regexes: &contract.forbidden_report_regex,
            wanted: false,
            texts: &report,
            place: "the report",
        },
    ];

    let mut checks = Vec::new();
    for clause in clauses {
        let relation = if clause.wanted { "in" } else { "not in" };
        for regex in clause.regexes {
            let when_met = format!("/{regex}/ is {relation} {}", clause.place);
            let fault = search(regex, clause.wanted, clause.texts, clause.place);
            checks.push(clause_check(clause.key, when_met, fault));
        }
    }
    if let Some(least) = contract.min_worker_log_bytes {
        let found = format!("worker.md has {} bytes", notes.len());
        let is_too_short = (notes.len() as u64) < least.0;
        let fault = is_too_short.then(|| format!("{found}, and needs {}", least.0));
        checks.push(clause_check("minWorkerLogBytes", found, fault));
    }
    Ok(checks)
}

/// Checks the report's summary, deliverables and `data`. Each of these clauses fails if there is no report.
fn check_report(contract: &Contract, work: &Work<'_>) -> Vec<Check> {
    let mut checks = Vec::new();
    let mut add = |key: &str, when_met: &str, fault_in: &dyn Fn(&JobReport) -> Option<String>| {
        let fault = match work.report {
            Some(report) => fault_in(report),
            None => Some(format!("{key} needs a report, and there is none")),
        };
        checks.push(clause_check(key, when_met.to_owned(), fault));
    };

    if let Some(least) = contract.min_report_summary_chars.filter(|least| *least > 0) {
        add("minReportSummaryChars", "the summary is long enough", &|report| {
            let length = report.summary.trim().chars().count();
            (length < least).then(|| format!("the report's summary has {length} characters, and needs {least}"))
        });
    }
    if contract.require_deliverables_evidence == Some(true) {
        add("requireDeliverablesEvidence", "the deliverables are there", &|report| {
            fault_in_deliverables(report, work.cwd)
        });
    }
    if let Some(schema) = &contract.report_schema {
        add("reportSchema", "the data fits", &|report| schema_errors(schema, report));
    }
    checks
}

/// For each path that the contract requires, the files that it stands for.
pub(crate) fn required_files(contract: &Contract, report: Option<&JobReport>, cwd: &Path) -> Vec<Vec<PathBuf>> {
    let within = |path: &str| -> Vec<PathBuf> { files::below(&files::normal(&cwd.join(path.trim()))).collect() };

    let mut required: Vec<Vec<PathBuf>> = Vec::new();
    for entry in &contract.required_paths {
        if entry.kind == PathKind::Glob {
            let pattern = PathPattern::new(&entry.path, cwd);
            required.push(pattern.find().filter(|path| !path.is_dir()).collect());
        } else {
            required.push(within(&entry.path));
        }
    }

    if contract.require_deliverables_evidence == Some(true)
        && let Some(report) = report
    {
        for deliverable in &report.deliverables {
            let is_on_disk = matches!(deliverable.kind, DeliverableKind::File | DeliverableKind::Dir);
            if is_on_disk && files::normal(&cwd.join(&deliverable.path)).starts_with(cwd) {
                required.push(within(&deliverable.path));
            }
        }
    }
    required
}

/// The path as a message shows it: from `cwd` if it lies there, and otherwise in full.
pub(crate) fn relative(path: &Path, cwd: &Path) -> String {
    path.strip_prefix(cwd).unwrap_or(path).display().to_string()
}

/// Searches the texts for a regex. Says what is wrong if it is `wanted` and absent, or not wanted and present.
fn search(regex: &str, wanted: bool, texts: &[&[u8]], place: &str) -> Option<String> {
    match compile_regex(regex).map(|regex| texts.iter().any(|text| regex.is_match(text))) {
        Ok(found) if found == wanted => None,
        Ok(true) => Some(format!("/{regex}/ is forbidden, and is in {place}")),
        Ok(false) => Some(format!("/{regex}/ is required, and is not in {place}")),
        Err(cause) => Some(cause),
    }
}

/// The texts of a report that regexes are matched against: its summary, deliverables and evidence.
fn report_texts(report: &JobReport) -> Vec<&[u8]> {
    let deliverables = report
        .deliverables
        .iter()
        .flat_map(|deliverable| [&deliverable.path, &deliverable.description]);
    let evidence = report.evidence.iter().map(|evidence| &evidence.value);
    std::iter::once(&report.summary)
        .chain(deliverables)
        .chain(evidence)
        .map(String::as_bytes)
        .collect()
}

/// Checks one entry of `requiredPaths`, and says what is wrong, if anything is. A glob needs one match that passes.
fn fault_in_required_path(entry: &RequiredPath, cwd: &Path) -> Result<Option<String>> {
    if entry.kind != PathKind::Glob {
        return fault_in_path(entry, &cwd.join(entry.path.trim()), cwd);
    }
    let mut faults = Vec::new();
    for path in PathPattern::new(&entry.path, cwd)
        .find()
        .filter(|path| path.is_file() || entry.required_regex.is_empty() && entry.min_bytes.is_none())
    {
        let Some(fault) = fault_in_path(entry, &path, cwd)? else {
            return Ok(None);
        };
        faults.push(fault);
    }
    Ok(Some(if faults.is_empty() {
        format!("nothing matches {}", entry.path)
    } else {
        format!("no match of {} passes: {}", entry.path, some_of(faults))
    }))
}

/// Checks one file or folder against an entry of `requiredPaths`, and says what is wrong, if anything is.
fn fault_in_path(entry: &RequiredPath, path: &Path, cwd: &Path) -> Result<Option<String>> {
    let name = relative(path, cwd);
    let found = match fs::metadata(path) {
        Err(error) if matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::NotADirectory) => {
            return Ok(Some(format!("{name} is missing")));
        }
        other => other.cannot("read", path)?,
    };
    let wants_folder = entry.kind == PathKind::Dir || entry.path.ends_with('/') && entry.kind == PathKind::File;
    if wants_folder && !found.is_dir() {
        return Ok(Some(format!("{name} is not a folder")));
    }
    if !wants_folder && entry.kind == PathKind::File && !found.is_file() {
        return Ok(Some(format!("{name} is not a file")));
    }
    if let Some(least) = entry.min_bytes {
        let size = if found.is_dir() {
            sizes_within(path).sum()
        } else {
            found.len()
        };
        if size < least.0 {
            return Ok(Some(format!("{name} has {size} bytes, and needs {}", least.0)));
        }
    }
    if found.is_dir() || entry.required_regex.is_empty() && entry.forbidden_regex.is_empty() {
        return Ok(None);
    }
    let content = files::read_regular_file(path, LARGEST_SEARCHED).cannot("search", path)?;
    let content = content.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&content);
    let mut regexes = entry
        .required_regex
        .iter()
        .map(|regex| (regex, true))
        .chain(entry.forbidden_regex.iter().map(|regex| (regex, false)));
    Ok(regexes.find_map(|(regex, wanted)| search(regex, wanted, &[content], &name)))
}

/// The size of each file below the folder.
fn sizes_within(folder: &Path) -> impl Iterator<Item = u64> {
    let files: Vec<PathBuf> = PathPattern::new("**", folder).find().collect();
    files
        .into_iter()
        .filter_map(|path| path.metadata().ok())
        .filter(fs::Metadata::is_file)
        .map(|file| file.len())
}

/// Checks the report's deliverables, and says what is wrong with the first that is missing or empty.
fn fault_in_deliverables(report: &JobReport, cwd: &Path) -> Option<String> {
    if report.deliverables.is_empty() {
        return Some("the report names no deliverable".into());
    }
    report.deliverables.iter().find_map(|deliverable| {
        let name = &deliverable.path;
        let path = cwd.join(&deliverable.path);
        let holds = match deliverable.kind {
            DeliverableKind::File => path.metadata().is_ok_and(|file| file.is_file() && file.len() > 0),
            DeliverableKind::Dir => {
                !name.is_empty() && path.read_dir().is_ok_and(|mut entries| entries.next().is_some())
            }
            // A note or a command has no file to look at.
            _ => {
                let supported = report.evidence.iter().any(|evidence| !evidence.value.trim().is_empty());
                return (!supported)
                    .then(|| format!("the report has a {} deliverable, and no evidence", deliverable.kind));
            }
        };
        (!holds).then(|| format!("the deliverable `{name}` is missing or empty"))
    })
}
