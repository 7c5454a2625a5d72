//! A plan or settings file as text, and errors that point into it.

use std::{fmt, fs::File, io::Read, marker::PhantomData, path::Path, sync::LazyLock};

use regex::Regex;
use serde::de::{DeserializeOwned, DeserializeSeed};
use serde_path_to_error::Track;

use super::{
    job_limit::{TOO_MANY_JOBS, toml_has_too_many},
    locate::{KeyPath, Locator},
};
use crate::{
    adapters::files,
    model::{
        Error, ErrorCode, Result, Size,
        text::{did_you_mean, head, one_line},
    },
};

/// The largest file that is read.
pub(crate) const LARGEST: Size = Size(64 << 20);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Format {
    Toml,
    Json,
    Yaml,
}

impl Format {
    pub(crate) fn of(path: &Path) -> Result<Self> {
        match path.extension().unwrap_or_default().to_ascii_lowercase().to_str() {
            Some("toml") => Ok(Self::Toml),
            Some("json") => Ok(Self::Json),
            Some("yaml" | "yml") => Ok(Self::Yaml),
            _ => Err(ErrorCode::Plan.because(format!(
                "{}: the file's name must end in .toml, .json, .yaml or .yml",
                path.display()
            ))),
        }
    }
}

/// Something wrong in a document: the path of the value, and the cause in words.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Fault(pub KeyPath, pub String);

impl Fault {
    /// The same fault, with its path placed under `parent`.
    pub(crate) fn under(self, parent: &KeyPath) -> Self {
        Self(parent.join(&self.0), self.1)
    }

    /// Makes a fault from serde's message, in plainer words. An unknown key or value comes with the nearest known one.
    pub(crate) fn from_serde(path: &serde_path_to_error::Path, message: &str) -> Self {
        static UNKNOWN: LazyLock<Regex> = LazyLock::new(|| {
            Regex::new(r"(?s)^unknown (field|variant) `(.*?)`, expected (?:one of )?(.*)").expect("a valid regex")
        });
        let message = match UNKNOWN.captures(message) {
            Some(found) => {
                let known: Vec<_> = found[3]
                    .split([',', '`', ' '])
                    .filter(|word| !matches!(*word, "" | "or"))
                    .collect();
                let what = if &found[1] == "field" { "key" } else { "value" };
                let word = head(&found[2], 100);
                format!(
                    "unknown {what} `{word}`{}\n  Known here: {}",
                    did_you_mean(&word, known.iter().copied()),
                    known.join(", ")
                )
            }
            None => head(&in_plain_words(message), 500),
        };
        Self(path.into(), message)
    }
}

/// Something wrong on a line of a file.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct LineFault {
    pub line: usize,
    pub cause: String,
}

impl LineFault {
    pub(crate) fn new(line: usize, cause: impl Into<String>) -> Self {
        Self {
            line,
            cause: cause.into(),
        }
    }
}

/// Rewrites serde's message without Rust's types, which whoever wrote the file need not know.
fn in_plain_words(message: &str) -> String {
    static WORDS: LazyLock<[(Regex, &str); 10]> = LazyLock::new(|| {
        let words = [
            ("^missing field", "missing key"),
            ("^invalid type: map,", "invalid type: a table,"),
            ("^invalid type: sequence,", "invalid type: a list,"),
            (
                r"^invalid (u\d+|f64)$",
                "expected a number that fits here, without quotes",
            ),
            ("expected a sequence$", "expected a list"),
            (r"expected (a map|struct \w+)$", "expected a table"),
            (r"expected a nonzero u\w+$", "expected a whole number above 0"),
            (
                r"expected u(size|\d+)$",
                "expected a whole number, not negative and not too large",
            ),
            ("expected f64$", "expected a number"),
            ("expected a boolean$", "expected true or false"),
        ];
        words.map(|(rust, plain)| (Regex::new(rust).expect("a valid regex"), plain))
    });
    let mut text = message.to_owned();
    for (rust, plain) in WORDS.iter() {
        text = rust.replace(&text, *plain).into_owned();
    }
    text
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.0.is_root() {
            f.write_str(&self.1)
        } else {
            write!(f, "{}: {}", self.0, self.1)
        }
    }
}

/// A parser's error, in one form for every format.
struct ParseError {
    line: Option<usize>,
    message: String,
}

/// The text of a file, with the name and the error code under which its faults are reported.
#[derive(Debug)]
pub(crate) struct Source {
    name: String,
    /// Whether a program has handed the text over, so that `name` only describes it.
    has_no_file: bool,
    pub text: String,
    pub format: Format,
    code: ErrorCode,
}

impl Source {
    pub(crate) fn read(path: &Path, format: Format, code: ErrorCode) -> Result<Self> {
        let name = path.display().to_string();
        let file = File::open(path).map_err(|cause| code.because(format!("cannot read {name}: {cause}")))?;
        Self::from_reader(&name, file, format, code)
    }

    pub(crate) fn from_reader(name: &str, reader: impl Read, format: Format, code: ErrorCode) -> Result<Self> {
        let text = files::read_at_most(reader, LARGEST).and_then(|bytes| files::decode(&bytes));
        let text = text.map_err(|cause| code.because(format!("cannot read {name}: {cause}")))?;
        Ok(Self {
            name: name.to_owned(),
            has_no_file: false,
            text,
            format,
            code,
        })
    }

    /// Reads a text that has no file. `description` stands for it in errors, as "the watch" does.
    pub(crate) fn without_a_file(
        description: &str,
        reader: impl Read,
        format: Format,
        code: ErrorCode,
    ) -> Result<Self> {
        Ok(Self {
            has_no_file: true,
            ..Self::from_reader(description, reader, format, code)?
        })
    }

    pub(crate) fn name(&self) -> &str {
        &self.name
    }

    /// Parses the text. An error names the file, the line and the key.
    pub(crate) fn parse<T: DeserializeOwned>(&self) -> Result<T> {
        if self.code == ErrorCode::Plan && self.format == Format::Toml && toml_has_too_many(&self.text) {
            return Err(self.error_on(None, &Fault(KeyPath::default(), TOO_MANY_JOBS.into())));
        }
        let mut track = Track::new();
        self.deserialize_seed(PhantomData, &mut track)
            .map_err(|error| self.error_on(error.line, &Fault::from_serde(&track.path(), &error.message)))
    }

    /// The fault as an error with the file's name and line.
    pub(crate) fn error(&self, fault: &Fault) -> Error {
        let line_of = |path: KeyPath| {
            self.deserialize_seed(Locator(path.steps()), &mut Track::new())
                .err()?
                .line
        };
        // A key that was left out is blamed on its table.
        self.error_on(fault.0.ancestors().find_map(line_of), fault)
    }

    /// An error that shows this line of the text.
    pub(crate) fn error_at(&self, line: usize, cause: String) -> Error {
        let raw = self.text.lines().nth(line.saturating_sub(1)).unwrap_or_default();
        self.code.because(format!(
            "{}:{line}: {cause}\n  {line} | {}",
            self.name,
            one_line(raw, 120)
        ))
    }

    /// An error in the text's syntax, with a hint if its line has a slip that is hard to see.
    pub(crate) fn syntax_error(&self, fault: LineFault) -> Error {
        self.error_on(Some(fault.line), &Fault(KeyPath::default(), fault.cause))
    }

    /// An error for the fault. It shows the line if that is known, with a hint if one applies.
    fn error_on(&self, line: Option<usize>, fault: &Fault) -> Error {
        // A single line that a program has made needs no number.
        let shows_a_line = self.text.trim_end().contains('\n') || !self.has_no_file;
        let line = match line {
            Some(line) if shows_a_line => line,
            _ => return self.code.because(format!("{}: {fault}", self.name)),
        };
        let raw = self.text.lines().nth(line.saturating_sub(1)).unwrap_or_default();
        let hint = self
            .hint(raw, &fault.1)
            .map(|hint| format!("\n  {hint}"))
            .unwrap_or_default();
        self.code.because(format!(
            "{}:{line}: {fault}\n  {line} | {}{hint}",
            self.name,
            one_line(raw, 120)
        ))
    }

    /// A hint for a mistake that is hard to see, and that the parser's own words do not name.
    fn hint(&self, line: &str, cause: &str) -> Option<&'static str> {
        let starts = |prefixes: &[&str]| prefixes.iter().any(|prefix| line.trim_start().starts_with(prefix));
        let hints = [
            (
                self.format == Format::Json && starts(&["#", "/*", "//"]),
                "JSON has no comments; TOML and YAML do.",
            ),
            (
                self.format == Format::Yaml && line.contains(": {{"),
                "In YAML, text that starts with `{{` needs quotes.",
            ),
            (starts(&["```"]), "Remove the Markdown fence around the file."),
            (
                line.contains('\u{a0}'),
                "The line has a no-break space, which only looks like a space.",
            ),
            (
                line.contains(['“', '”']),
                "The line has curly quotes, which do not count as quotes.",
            ),
            (
                line.contains('\r'),
                "Its lines end in CR alone; save it with LF or CRLF.",
            ),
            (self.text.trim().is_empty(), "The file is empty."),
            (
                cause.contains("escape") && line.contains('\\'),
                "Inside double quotes, write a backslash twice.",
            ),
            (
                self.format == Format::Toml && starts(&["["]) && cause.ends_with("a table, expected a list"),
                "Each entry of a list starts with double brackets, as in [[jobs]].",
            ),
        ];
        hints.into_iter().find_map(|(applies, hint)| applies.then_some(hint))
    }

    /// Runs a seed over the text, with the parser of its format.
    fn deserialize_seed<'de, S: DeserializeSeed<'de>>(
        &'de self,
        seed: S,
        track: &mut Track,
    ) -> Result<S::Value, ParseError> {
        use serde_path_to_error::Deserializer as Tracked;
        match self.format {
            Format::Toml => toml::Deserializer::parse(&self.text)
                .and_then(|toml| seed.deserialize(Tracked::new(toml, track)))
                .map_err(|error| {
                    let line = |at: usize| 1 + self.text.bytes().take(at).filter(|byte| *byte == b'\n').count();
                    ParseError {
                        line: error.span().map(|span| line(span.start)),
                        message: error.message().to_owned(),
                    }
                }),
            Format::Json => {
                let mut json = serde_json::Deserializer::from_str(&self.text);
                seed.deserialize(Tracked::new(&mut json, track))
                    .and_then(|value| {
                        json.end()?;
                        Ok(value)
                    })
                    .map_err(|error| {
                        let place = format!(" at line {} column {}", error.line(), error.column());
                        ParseError {
                            line: Some(error.line()),
                            message: error.to_string().trim_end_matches(&place).to_owned(),
                        }
                    })
            }
            Format::Yaml => serde_saphyr::with_deserializer_from_str_with_options(&self.text, yaml_options(), |yaml| {
                seed.deserialize(Tracked::new(yaml, track))
            })
            .map_err(|error| {
                let message = error.render_with_formatter(&serde_saphyr::UserMessageFormatter);
                let message = message
                    .rsplit_once(" at line ")
                    .map_or(&*message, |(before, _)| before)
                    .to_owned();
                ParseError {
                    line: error.location().map(|place| place.line() as usize),
                    message,
                }
            }),
        }
    }
}

/// The options of the YAML parser: `no` and `007` stay text, and the largest plan fits.
fn yaml_options() -> serde_saphyr::Options {
    serde_saphyr::options! {
        strict_booleans: true,
        leading_zero_numbers_as_strings: true,
        with_snippet: false,
        budget: serde_saphyr::budget! {
            max_depth: 128,
            max_nodes: 20_000_000,
            max_events: 40_000_000,
            max_aliases: 1_000_000,
            max_merge_keys: 1_000_000,
            enforce_alias_anchor_ratio: false,
        },
    }
}
