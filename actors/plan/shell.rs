//! Puts values into a shell command so that they stay text.
//!
//! A value that could mean anything to the shell never enters the command's syntax: it is assigned to a variable
//! first, and the placeholder becomes a reference to that. So even where the quoting around a placeholder is
//! misjudged, the worst outcome is a stray quote, and never a command that runs.

use std::fmt::Write;

/// The words that are syntax to the shell, although they look plain.
const KEYWORDS: [&str; 13] = [
    "if", "then", "else", "elif", "fi", "do", "done", "case", "esac", "while", "until", "for", "in",
];

/// Whether the value is one word with no quote, space or operator in it.
pub(super) fn is_a_plain_word(value: &str) -> bool {
    !value.is_empty()
        && value.chars().all(|c| c.is_alphanumeric() || "_./@+:-".contains(c))
        && !KEYWORDS.contains(&value)
}

/// A construct of the shell that the text so far has opened and not closed.
#[derive(Clone, Debug, PartialEq, Eq)]
enum Enclosure {
    SingleQuotes,
    DoubleQuotes,
    Parentheses,
    Backticks,
    Comment,
    /// A here-document. Nothing is expanded in one whose word is quoted.
    Document {
        /// The word that ends it.
        word: String,
        quoted: bool,
    },
}

/// A shell command that is being built from a template's syntax and a row's values.
#[derive(Default)]
pub(super) struct Command {
    /// The assignments that put the values into variables.
    assignments: String,
    /// How many variables have been assigned.
    values: usize,
    /// The command itself, which refers to those variables.
    body: String,
    /// The constructs that are open at the end of `body`, the innermost last.
    inside: Vec<Enclosure>,
    /// Whether `body` ends with a backslash that escapes the next character.
    escaped: bool,
    /// A here-document that starts with the next line.
    announced: Option<Enclosure>,
}

impl Command {
    /// Adds text from the template, and keeps track of the quoting that it opens and closes.
    pub(super) fn push_syntax(&mut self, text: &str) {
        for (at, c) in text.char_indices() {
            self.read(c, &text[at + c.len_utf8()..]);
            self.body.push(c);
        }
    }

    /// Adds a value so that the shell takes it as text. `next` is the syntax that follows it.
    pub(super) fn push_value(&mut self, value: &str, next: &str) -> Result<(), String> {
        self.escaped = false;
        let word = self
            .body
            .trim_end_matches(|c: char| c.is_ascii_alphanumeric() || c == '_');
        let plain = value.is_ascii() && is_a_plain_word(value)
            // In these places the value would join a variable's name, or be read as a file descriptor or a variable to
            // assign to.
            && !word.ends_with(['$', '~'])
            && !next.starts_with(['<', '>', '(']);
        if plain {
            self.body.push_str(value);
            return Ok(());
        }
        if value.contains('\0') {
            return Err("a command cannot take a value with a NUL character".into());
        }
        self.values += 1;
        let name = format!("_value{}", self.values);
        let _ = write!(self.assignments, "{name}='{}'; ", value.replace('\'', r"'\''"));
        if self.body.ends_with('$') && self.inside.last() != Some(&Enclosure::SingleQuotes) {
            self.body.insert(self.body.len() - 1, '\\');
        }
        let _ = match self.inside.last() {
            Some(Enclosure::SingleQuotes) => write!(self.body, "'\"${{{name}}}\"'"),
            Some(Enclosure::Document { quoted: true, .. }) => {
                return Err(
                    "a placeholder in a quoted here-document cannot take this value; write <<EOF without quotes".into(),
                );
            }
            Some(Enclosure::DoubleQuotes | Enclosure::Document { .. }) => write!(self.body, "${{{name}}}"),
            _ => write!(self.body, "\"${{{name}}}\""),
        };
        Ok(())
    }

    /// The whole command: the assignments of the values, and then the body.
    pub(super) fn finish(self) -> String {
        self.assignments + &self.body
    }

    /// Updates the open enclosures for one character of syntax. `rest` is the text after it.
    fn read(&mut self, c: char, rest: &str) {
        if std::mem::take(&mut self.escaped) {
            return;
        }
        let top = self.inside.last().cloned();
        let previous = self.body.chars().next_back();
        match (top, c) {
            (Some(Enclosure::Document { word, .. }), '\n')
                if self.body.rsplit('\n').next().is_some_and(|line| line.trim() == word) =>
            {
                self.inside.pop();
            }
            (Some(Enclosure::SingleQuotes), '\'')
            | (Some(Enclosure::DoubleQuotes), '"')
            | (Some(Enclosure::Backticks), '`')
            | (Some(Enclosure::Parentheses), ')') => {
                self.inside.pop();
            }
            (Some(Enclosure::Comment), '\n') => {
                self.inside.pop();
                self.inside.extend(self.announced.take());
            }
            (Some(Enclosure::SingleQuotes | Enclosure::Comment | Enclosure::Document { quoted: true, .. }), _) => {}
            (_, '\\') => self.escaped = true,
            (_, '`') => self.inside.push(Enclosure::Backticks),
            (_, '(') if previous == Some('$') => self.inside.push(Enclosure::Parentheses),
            (Some(Enclosure::DoubleQuotes | Enclosure::Document { .. }), _) => {}
            (_, '(') => self.inside.push(Enclosure::Parentheses),
            (_, '\'') => self.inside.push(Enclosure::SingleQuotes),
            (_, '"') => self.inside.push(Enclosure::DoubleQuotes),
            (_, '#') if previous.is_none_or(|c| c.is_whitespace() || ";&|(".contains(c)) => {
                self.inside.push(Enclosure::Comment)
            }
            (_, '<') if previous == Some('<') => {
                let word = rest
                    .trim_start_matches(['-', ' '])
                    .split(|c: char| c.is_whitespace() || ";|&<>)".contains(c))
                    .next()
                    .unwrap_or_default();
                let bare = word.replace(['\'', '"', '\\'], "");
                self.announced = bare.starts_with(char::is_alphabetic).then(|| Enclosure::Document {
                    quoted: bare != word,
                    word: bare,
                });
            }
            (_, '\n') => self.inside.extend(self.announced.take()),
            _ => {}
        }
    }
}
