//! Fills a plan's templates with one row's values. A value is text: it is never expanded again.

use std::{borrow::Cow, cell::Cell, sync::LazyLock};

use regex::{Captures, Regex};
use serde_json::Value;

use super::{interpreters, rows::Row, shell, values::Var};
use crate::{
    input::{locate::KeyPath, source::Fault},
    model::{
        Contract, RequiredPath, ReviewClause, Size,
        template::{Piece, pieces},
        text::{did_you_mean, head, one_line, some_of},
    },
};

/// The most that one prompt, or one row's contract or metadata, may expand to.
pub(super) const LONGEST_TEXT: Size = Size(4 << 20);

/// What a text is for, which decides how a value goes into it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum TextKind {
    Text,
    Regex,
    Command,
}

/// The values that one row gives its templates.
pub(super) struct RowValues<'a> {
    pub id: &'a str,
    pub row: &'a Row,
    pub batch_name: &'a str,
    /// The job's name, once `nameTemplate` is filled. It is the value of `{{name}}` for a row that has no name.
    pub name: Option<&'a str>,
    /// The job's folder, once `cwdTemplate` is filled. It is the value of `{{cwd}}` for a row that has no folder.
    pub cwd: Option<&'a str>,
    /// The bytes that the contract or the metadata being filled has come to.
    pub filled: Cell<u64>,
    /// Whether a model or an issue wrote the row. Its values are not trusted, so even one that is a whole regex matches
    /// only itself.
    pub is_found: bool,
}

impl<'a> RowValues<'a> {
    /// The value of a placeholder. A list's entries are joined with line breaks.
    pub(super) fn get(&self, key: &str) -> Result<Cow<'a, str>, String> {
        let (own, filled) = match key {
            "id" => (Some(self.typed_id()), None),
            "name" => (self.row.name.as_ref().map(|name| name.0.as_str()), self.name),
            "cwd" => (self.row.cwd.as_deref(), self.cwd),
            "batchName" => (None, Some(self.batch_name)),
            _ => (None, None),
        };
        let var = || match self.row.var(key) {
            Some(Cow::Borrowed(Var::Text(text))) => Some(Cow::from(text.as_str())),
            Some(var) => Some(var.texts().join("\n").into()),
            None => key.eq_ignore_ascii_case("id").then(|| self.typed_id().into()),
        };
        if let Some(own) = own {
            return Ok(own.into());
        }
        var()
            .or(filled.map(Cow::from))
            .ok_or_else(|| self.no_such_variable(key))
    }

    /// The error for a placeholder that the row has no value for.
    fn no_such_variable(&self, key: &str) -> String {
        let mut known = vec!["id", "name", "cwd", "batchName"];
        known.extend(self.row.var_names());
        known.retain(|name| *name != key);
        format!(
            "row `{}` has no variable `{}`{}\n  It has: {}. Write `\\{{{{` for a literal `{{{{`.",
            self.id,
            head(key, 60),
            did_you_mean(key, known.iter().copied()),
            some_of(known.iter().copied()),
        )
    }

    /// The id as the row has it, which the job's id may have been made from.
    fn typed_id(&self) -> &'a str {
        self.row.id.as_ref().map_or(self.id, |id| id.0.as_str())
    }

    /// Refuses a value that a second program would read as code. A plain word is no code in any language, and a
    /// placeholder that is all of the code says that the user's own row holds a command.
    fn refuse_code(&self, pieces: &[Piece<'_>]) -> Result<(), String> {
        let mut uses = None;
        for (place, piece) in pieces.iter().enumerate() {
            let Piece::Key(key) = piece else { continue };
            let value = self.get(key)?;
            let is_from_a_model = self.is_found && !["id", "batchName"].contains(key);
            if shell::is_a_plain_word(&value) && !is_from_a_model {
                continue;
            }
            let found = uses
                .get_or_insert_with(|| interpreters::read_as_code(pieces))
                .get(&place);
            if let Some(found) = found.filter(|found| is_from_a_model || !found.is_whole) {
                return Err(format!(
                    "`{}` would read `{{{{{key}}}}}` as code, and for row `{}` it is `{}`; keep the placeholder out of the \
                     code, and pass it as an argument or a variable, as in: V={{{{{key}}}}} sh -c 'lint \"$V\"'",
                    found.program,
                    self.id,
                    one_line(&value, 60)
                ));
            }
        }
        Ok(())
    }

    /// How long the filled text would be, found without building it.
    pub(super) fn length(&self, pieces: &[Piece<'_>]) -> Result<u64, String> {
        let mut length = 0;
        for piece in pieces {
            length += match piece {
                Piece::Text(text) => text.len(),
                Piece::Key(key) => self.get(key)?.len(),
            } as u64;
            if length > LONGEST_TEXT.0 {
                return Err(self.too_long());
            }
        }
        Ok(length)
    }

    /// Fills in a template's placeholders.
    pub(super) fn fill(&self, template: &str, usage: TextKind) -> Result<String, String> {
        self.join(&parse(template)?, usage)
    }

    /// Fills in a template that is already parsed. Values are quoted or escaped as `usage` requires.
    pub(super) fn join(&self, pieces: &[Piece<'_>], usage: TextKind) -> Result<String, String> {
        let mut text = String::with_capacity(self.length(pieces)? as usize);
        if usage == TextKind::Command {
            self.refuse_code(pieces)?;
        }
        let unescaped = |text| unescape_single_braces(text, |key| self.row.value(key).is_some());
        let mut command = shell::Command::default();
        for (place, piece) in pieces.iter().enumerate() {
            match (*piece, usage) {
                (Piece::Text(syntax), TextKind::Command) => command.push_syntax(&unescaped(syntax)),
                (Piece::Text(literal), TextKind::Text) => text.push_str(&unescaped(literal)),
                (Piece::Key(key), TextKind::Command) => {
                    let next = if let Some(Piece::Text(next)) = pieces.get(place + 1) {
                        next
                    } else {
                        ""
                    };
                    command.push_value(&self.get(key)?, next)?;
                }
                (Piece::Text(literal), _) => text.push_str(literal),
                (Piece::Key(key), TextKind::Regex) if pieces.len() > 1 || self.is_found => {
                    text.push_str(&regex::escape(&self.get(key)?))
                }
                (Piece::Key(key), _) => text.push_str(&self.get(key)?),
            }
        }
        Ok(if usage == TextKind::Command {
            command.finish()
        } else {
            text
        })
    }

    /// Counts filled texts against the limit on size. They are counted as they are made, because each entry of a
    /// template can become a whole list of the row's.
    fn count<'t>(&self, texts: impl IntoIterator<Item = &'t String>) -> Result<(), String> {
        // Each text is counted with its quotes, so that an empty one counts too.
        let added: u64 = texts.into_iter().map(|text| text.len() as u64 + 2).sum();
        self.filled.set(self.filled.get() + added);
        if self.filled.get() > LONGEST_TEXT.0 {
            Err(self.too_long())
        } else {
            Ok(())
        }
    }

    fn too_long(&self) -> String {
        format!("for row `{}` it expands past the limit of {LONGEST_TEXT}", self.id)
    }

    /// Fills in one entry of a list. The entry becomes several if it is exactly one placeholder whose value is a list.
    fn entries(&self, template: &str, usage: TextKind) -> Result<Vec<String>, String> {
        let pieces = parse(template)?;
        if let [Piece::Key(key)] = pieces[..]
            && key != "id"
            && let Some(Var::List(entries)) = self.row.var(key).as_deref()
        {
            self.count(entries)?;
            let as_word = |entry: &String| -> Result<String, String> {
                let mut command = shell::Command::default();
                command.push_value(entry, "")?;
                Ok(command.finish())
            };
            return if usage == TextKind::Command {
                entries.iter().map(as_word).collect()
            } else if usage == TextKind::Regex && self.is_found {
                Ok(entries.iter().map(|entry| regex::escape(entry)).collect())
            } else {
                Ok(entries.clone())
            };
        }
        let text = self.join(&pieces, usage)?;
        self.count([&text])?;
        Ok(vec![text])
    }

    /// Fills in each entry of the contract's list `key`.
    fn list(&self, key: &str, templates: &[String], usage: TextKind) -> Result<Vec<String>, Fault> {
        let mut filled = Vec::new();
        for (index, template) in templates.iter().enumerate() {
            filled.extend(
                self.entries(template, usage)
                    .map_err(|cause| Fault(KeyPath::of(key).index(index), cause))?,
            );
        }
        Ok(filled)
    }

    /// Fills in a contract's `requiredPaths`. An entry whose path is a list becomes one entry for each path.
    fn required_paths(&self, templates: &[RequiredPath]) -> Result<Vec<RequiredPath>, Fault> {
        let mut required_paths = Vec::new();
        for (index, entry) in templates.iter().enumerate() {
            let here = || KeyPath::of("requiredPaths").index(index);
            let regexes = |key, list| {
                self.list(key, list, TextKind::Regex)
                    .map_err(|fault| fault.under(&here()))
            };
            let required_regex = regexes("requiredRegex", &entry.required_regex)?;
            let forbidden_regex = regexes("forbiddenRegex", &entry.forbidden_regex)?;
            let paths = self
                .entries(&entry.path, TextKind::Text)
                .map_err(|cause| Fault(here(), cause))?;
            // Each path after the first gets a copy of the regexes.
            for _ in 1..paths.len() {
                self.count(required_regex.iter().chain(&forbidden_regex))
                    .map_err(|cause| Fault(here(), cause))?;
            }
            let entry = RequiredPath {
                path: String::new(),
                required_regex,
                forbidden_regex,
                ..*entry
            };
            required_paths.extend(paths.into_iter().map(|path| RequiredPath { path, ..entry.clone() }));
        }
        Ok(required_paths)
    }

    /// Fills in a contract's `review`.
    fn review(&self, template: &ReviewClause) -> Result<ReviewClause, String> {
        let criteria = self.fill(&template.criteria, TextKind::Text)?;
        self.count([&criteria])?;
        Ok(ReviewClause {
            criteria,
            model: template.model.clone(),
        })
    }

    /// Fills in a contract's template.
    pub(super) fn contract(&self, template: &Contract) -> Result<Contract, Fault> {
        self.filled.set(0);
        let required_paths = self.required_paths(&template.required_paths)?;
        let allowed = template
            .allowed_write_paths
            .as_ref()
            .map(|list| self.list("allowedWritePaths", list, TextKind::Text));
        let protected = template
            .protected_paths
            .as_ref()
            .map(|list| self.list("protectedPaths", list, TextKind::Text));
        let review = template.review.as_ref().map(|review| self.review(review));
        let schema = template.report_schema.as_ref().map(|schema| self.json(schema));
        let mut score = template.score.clone();
        if let Some(score) = &mut score {
            let filled = self.list("score", std::slice::from_ref(&score.command), TextKind::Command)?;
            score.command = filled.join(" && ");
        }
        Ok(Contract {
            score,
            required_paths,
            forbidden_paths: self.list("forbiddenPaths", &template.forbidden_paths, TextKind::Text)?,
            required_output_regex: self.list(
                "requiredOutputRegex",
                &template.required_output_regex,
                TextKind::Regex,
            )?,
            forbidden_output_regex: self.list(
                "forbiddenOutputRegex",
                &template.forbidden_output_regex,
                TextKind::Regex,
            )?,
            required_report_regex: self.list(
                "requiredReportRegex",
                &template.required_report_regex,
                TextKind::Regex,
            )?,
            forbidden_report_regex: self.list(
                "forbiddenReportRegex",
                &template.forbidden_report_regex,
                TextKind::Regex,
            )?,
            allowed_write_paths: allowed.transpose()?,
            protected_paths: protected.transpose()?,
            forbidden_write_paths: self.list("forbiddenWritePaths", &template.forbidden_write_paths, TextKind::Text)?,
            report_schema: schema
                .transpose()
                .map_err(|cause| Fault(KeyPath::of("reportSchema"), cause))?,
            commands: self.list("commands", &template.commands, TextKind::Command)?,
            allow: template.allow.clone(),
            held_out: self
                .list("heldOut", template.held_out.as_slice(), TextKind::Text)?
                .pop(),
            review: review
                .transpose()
                .map_err(|cause| Fault(KeyPath::of("review"), cause))?,
            ..*template
        })
    }

    /// Fills every string in a document.
    pub(super) fn json(&self, template: &Value) -> Result<Value, String> {
        Ok(match template {
            Value::String(text) => {
                let text = self.fill(text, TextKind::Text)?;
                self.count([&text])?;
                text.into()
            }
            Value::Array(list) => {
                let mut filled = Vec::new();
                for entry in list {
                    match entry {
                        Value::String(text) => {
                            filled.extend(self.entries(text, TextKind::Text)?.into_iter().map(Value::from))
                        }
                        other => filled.push(self.json(other)?),
                    }
                }
                filled.into()
            }
            Value::Object(table) => table
                .iter()
                .map(|(key, value)| Ok((key.clone(), self.json(value)?)))
                .collect::<Result<_, String>>()?,
            other => other.clone(),
        })
    }
}

/// Turns `\{key}` into `{key}` where the key is a variable.
fn unescape_single_braces(text: &str, is_a_variable: impl Fn(&str) -> bool) -> Cow<'_, str> {
    static ESCAPED: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"\\\{([^{}\n]+)\}").expect("a valid regex"));
    ESCAPED.replace_all(text, |found: &Captures<'_>| {
        let is_an_escape = &found[1] == "id" || is_a_variable(&found[1]);
        found[0][usize::from(is_an_escape)..].to_owned()
    })
}

/// The keys of a template's placeholders.
pub(super) fn keys(template: &str) -> Vec<&str> {
    let mut keys = Vec::new();
    for piece in pieces(template).unwrap_or_default() {
        if let Piece::Key(key) = piece {
            keys.push(key);
        }
    }
    keys
}

/// Splits a template into its text and its placeholders.
pub(super) fn parse(template: &str) -> Result<Vec<Piece<'_>>, String> {
    pieces(template).ok_or_else(|| "a `{{` is never closed; write `\\{{` for a literal `{{`".to_owned())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn fill(template: &str, value: &str, usage: TextKind) -> Result<String, String> {
        let row = Row {
            vars: [("v".to_owned(), Var::Text(value.to_owned()))].into(),
            ..Row::default()
        };
        RowValues {
            id: "a",
            row: &row,
            batch_name: "b",
            name: None,
            cwd: None,
            filled: Cell::new(0),
            is_found: false,
        }
        .fill(template, usage)
    }

    #[test]
    fn braces_that_are_not_placeholders_stay() {
        assert_eq!(
            fill(r"\{{v}} {{{ v }}} {x} }}", "1", TextKind::Text).unwrap(),
            "{{v}} {1} {x} }}"
        );
        assert!(fill("{{v}", "1", TextKind::Text).unwrap_err().contains("never closed"));
    }

    #[test]
    fn a_plain_value_leaves_a_command_readable() {
        assert_eq!(
            fill("lint docs/{{v}}.md", "a-1", TextKind::Command).unwrap(),
            "lint docs/a-1.md"
        );
    }

    #[test]
    fn a_value_that_a_second_shell_would_run_is_refused_and_the_remedy_keeps_it_text() {
        let value = "a; echo ran";
        let refusal = fill("bash -c 'echo {{v}}'", value, TextKind::Command).unwrap_err();
        assert!(refusal.contains("`bash` would read `{{v}}` as code"), "{refusal}");
        assert_eq!(
            fill("sh -c 'cat {{v}}'", "a.md", TextKind::Command).unwrap(),
            "sh -c 'cat a.md'"
        );
        for (template, printed) in [
            ("V={{v}} sh -c 'echo \"$V\"'", "a; echo ran\n"),
            ("sh -c 'echo \"$1\"' _ {{v}}", "a; echo ran\n"),
        ] {
            let command = fill(template, value, TextKind::Command).unwrap();
            let output = std::process::Command::new("sh")
                .args(["-c", &command])
                .output()
                .unwrap();
            assert_eq!(String::from_utf8_lossy(&output.stdout), printed);
        }
    }

    proptest! {
        #![proptest_config(crate::testing::seeded(96))]

        #[test]
        fn a_value_is_never_expanded_again(value in r"(\{\{|\}\}|v|id|\\|.){0,12}") {
            prop_assert_eq!(fill("<{{v}}|{{id}}>", &value, TextKind::Text).unwrap(), format!("<{value}|a>"));
        }

        #[test]
        fn a_value_in_a_regex_matches_only_itself(value in r"[a-c.*+?()\[\]{}|^$\\ -]{1,10}") {
            let regex = regex::Regex::new(&fill(r"\A{{v}}\z", &value, TextKind::Regex).unwrap()).unwrap();
            let longer = format!("{value}a");
            prop_assert!(regex.is_match(&value) && !regex.is_match(&longer));
        }

        #[test]
        fn a_value_reaches_a_command_intact(value in r#"(['"`\\$;&|<>*#~() \n=é]|\$\(exit 3\)|EOF|if|2|a){0,8}"#) {
            let script = "x=1; printf '%s|' {{v}} '{{v}}' \"{{v}}\" \"$(printf %s. {{v}})\" \"'$x{{v}}\" \\'{{v}} # it's\n\
                          printf '%s|' \"`printf %s. {{v}}`\" {{v}}>&1; cat <<EOF\n'{{v}}\nEOF\nprintf %s {{v}}";
            let output = std::process::Command::new("sh").args(["-c", &fill(script, &value, TextKind::Command).unwrap()]).output().unwrap();
            let v = &value;
            prop_assert_eq!(String::from_utf8_lossy(&output.stdout), format!("{v}|{v}|{v}|{v}.|'1{v}|'{v}|{v}.|{v}|'{v}\n{v}"));
        }
    }

    #[test]
    fn a_backslash_escapes_single_braces_only_around_a_variable() {
        let is_a_variable = |name: &str| name == "path";
        assert_eq!(unescape_single_braces(r"\{path} a\{2}", is_a_variable), r"{path} a\{2}");
    }
}
