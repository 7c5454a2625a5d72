//! Finds the placeholders of a command that a second program would read as code, as in `bash -c 'lint {{path}}'`.
//!
//! Quoting protects a value only from the shell that runs the command. This module splits a template into commands and
//! words, closely enough to see which program each placeholder is handed to.

mod programs;

use std::collections::HashMap;

use programs::{Code, Word, code_of, code_words, names_a_script};

use crate::model::template::Piece;

/// Words after which a later word may be the program. Elsewhere `eval` or `ssh` is only an argument, as to `grep`.
const WRAPPERS: &str = "if then else elif while until do ! { time command builtin exec env sudo doas nice nohup setsid \
    stdbuf timeout xargs find docker podman kubectl sshpass busybox deno submodule";

/// The command that is being read, at one depth of `$(…)`.
#[derive(Default)]
struct Level {
    /// The character that ends this depth. The outermost has none.
    closer: Option<char>,
    /// Whether this depth is `$((…))`, where the shell evaluates a value as an expression.
    is_arithmetic: bool,
    /// The quote that is open.
    quote: Option<char>,
    /// The word that is being read.
    word: Word,
    /// The command's words that have ended.
    words: Vec<Word>,
    /// The placeholders that reach the command's stdin.
    input: Vec<usize>,
    /// The placeholders at this depth, which may be in what it prints.
    values: Vec<usize>,
}

/// A placeholder that is read as code.
pub(super) struct CodeUse {
    /// The interpreter that reads it, or `$((…))` for the shell's arithmetic.
    pub program: String,
    /// Whether the placeholder is all of the code, so that running the value is the only thing it can mean.
    pub is_whole: bool,
}

/// Reads a command's template one character at a time, and collects the placeholders that are read as code.
#[derive(Default)]
struct Reader {
    level: Level,
    /// The levels around `level`, the outermost first.
    outer: Vec<Level>,
    /// The word that will end a here-document which starts with the next line.
    document_end: Option<String>,
    /// A program on the current line that reads code from stdin.
    stdin_reader: Option<String>,
    /// The placeholders so far that are read as code, by their places among the pieces.
    found: HashMap<usize, CodeUse>,
}

/// A character of the template's text, or a placeholder with its place among the pieces.
#[derive(Clone, Copy, PartialEq)]
enum Token {
    Char(char),
    Value(usize),
}

/// The placeholders that are read as code, by their places among the pieces.
pub(super) fn read_as_code(pieces: &[Piece<'_>]) -> HashMap<usize, CodeUse> {
    let mut tokens = Vec::new();
    for (place, piece) in pieces.iter().enumerate() {
        match piece {
            Piece::Text(text) => tokens.extend(text.chars().map(Token::Char)),
            Piece::Key(_) => tokens.push(Token::Value(place)),
        }
    }
    let mut reader = Reader::default();
    let mut rest = &tokens[..];
    while let [token, after @ ..] = rest {
        rest = match *token {
            Token::Char(c) => reader.read(c, after),
            Token::Value(place) => {
                reader.add_values(&[place]);
                after
            }
        };
    }
    reader.end_command(false);
    reader.found
}

impl Reader {
    /// Reads one character and whatever belongs to it, and returns what is left.
    fn read<'t>(&mut self, c: char, rest: &'t [Token]) -> &'t [Token] {
        let next = rest.first().copied();
        let is_next = |c| next == Some(Token::Char(c));
        match (self.level.quote, c) {
            (Some(quote), _) if c == quote => self.level.quote = None,
            (Some('\''), _) => self.add_char(c),
            (_, '\\') => {
                if let Some(Token::Char(escaped)) = next {
                    if escaped != '\n' {
                        self.add_char(escaped);
                    }
                    return &rest[1..];
                }
            }
            (None, _) if Some(c) == self.level.closer => self.leave(),
            (_, '`') => self.enter('`', false),
            (_, '$') if is_next('(') => {
                self.enter(')', rest.get(1) == Some(&Token::Char('(')));
                return &rest[1..];
            }
            (Some(_), _) => self.add_char(c),
            (None, '(') => self.enter(')', is_next('(')),
            (None, '\'' | '"') => {
                self.level.quote = Some(c);
                self.level.word.exists = true;
            }
            (None, '#') if !self.level.word.exists => {
                return &rest[line_length(rest)..];
            }
            (None, '\n') => {
                self.end_command(false);
                return self.read_document(rest);
            }
            (None, '|') if is_next('|') => {
                self.end_command(false);
                return &rest[1..];
            }
            (None, '&') if self.level.word.text.ends_with(['<', '>']) => self.add_char(c),
            (None, '|' | ';' | '&' | ')') => self.end_command(c == '|'),
            (None, ' ' | '\t') => self.end_word(),
            (None, '<') if !self.level.word.text.starts_with('<') => {
                self.end_word();
                self.add_char(c);
            }
            (None, _) => self.add_char(c),
        }
        rest
    }

    fn add_char(&mut self, c: char) {
        self.level.word.text.push(c);
        self.level.word.exists = true;
    }

    fn add_values(&mut self, places: &[usize]) {
        self.level.word.values.extend(places);
        self.level.word.exists = true;
        self.level.values.extend(places);
    }

    /// Begins a nested command, which ends at `closer`.
    fn enter(&mut self, closer: char, is_arithmetic: bool) {
        let inner = Level {
            closer: Some(closer),
            is_arithmetic,
            ..Level::default()
        };
        self.outer.push(std::mem::replace(&mut self.level, inner));
    }

    /// Ends a nested command. The placeholders that it prints become part of the word around it.
    fn leave(&mut self) {
        let printed = printed_values(&self.level.words, &self.level.word);
        self.end_command(false);
        let inner = std::mem::replace(&mut self.level, self.outer.pop().unwrap_or_default());
        if inner.is_arithmetic {
            self.flag(&inner.values, "$((…))", false);
        } else if self.level.is_arithmetic {
            self.add_values(&inner.values);
        } else if !printed.is_empty() {
            self.add_values(&printed);
            self.add_char('…');
        }
    }

    fn end_word(&mut self) {
        let word = std::mem::take(&mut self.level.word);
        if word.exists {
            self.level.words.push(word);
        }
    }

    /// Ends the command that is being read, and checks it. With `is_piped`, what it prints is the next command's input.
    fn end_command(&mut self, is_piped: bool) {
        self.end_word();
        let mut input = std::mem::take(&mut self.level.input);
        let mut words = Vec::new();
        let mut written = std::mem::take(&mut self.level.words).into_iter();
        while let Some(mut word) = written.next() {
            let bare = word.text.trim_start_matches(|c: char| c.is_ascii_digit());
            let operator: String = bare.chars().take_while(|c| "<>".contains(*c)).collect();
            if operator.is_empty() {
                words.push(word);
                continue;
            }
            if bare.trim_end_matches('-') == operator && word.values.is_empty() {
                word = written.next().unwrap_or_default();
            }
            match operator.as_str() {
                "<<<" => input.extend(word.values),
                "<<" => self.document_end = Some(word.text.trim_start_matches(['<', '-']).to_owned()),
                _ => {}
            }
        }
        self.flag_code_in_command(&words, &input);
        if is_piped {
            input.extend(printed_values(&words, &Word::default()));
            self.level.input = input;
        }
    }

    /// Passes over the here-document that starts here, if one does.
    fn read_document<'t>(&mut self, mut rest: &'t [Token]) -> &'t [Token] {
        let program = self.stdin_reader.take();
        let Some(end) = self.document_end.take() else {
            return rest;
        };
        while !rest.is_empty() {
            let length = line_length(rest);
            let mut line = String::new();
            for token in &rest[..length] {
                match (*token, &program) {
                    (Token::Char(c), _) => line.push(c),
                    (Token::Value(place), Some(program)) => self.flag(&[place], program, false),
                    (Token::Value(_), None) => {}
                }
            }
            rest = rest.get(length + 1..).unwrap_or_default();
            if line.trim() == end {
                break;
            }
        }
        rest
    }

    /// Flags the placeholders that one command hands to an interpreter.
    fn flag_code_in_command(&mut self, words: &[Word], input: &[usize]) {
        let mut may_be_the_program = true;
        let mut follows_a_wrapper = false;
        for (place, word) in words.iter().enumerate() {
            let program = program_name(&word.text);
            let arguments = &words[place + 1..];
            let is_the_program = may_be_the_program || follows_a_wrapper;
            match code_of(&program) {
                Some(code @ (Code::AfterOption(..) | Code::AfterOptionAnywhere(..))) => {
                    self.flag_code_in_arguments(&program, code, arguments, input)
                }
                Some(code) if is_the_program => self.flag_code_in_arguments(&program, code, arguments, input),
                _ => {}
            }
            let is_a_wrapper = WRAPPERS.split_whitespace().any(|wrapper| wrapper == program);
            let is_a_keyword =
                ["if", "then", "else", "elif", "while", "until", "do", "!", "{", "git"].contains(&&*program);
            follows_a_wrapper |= may_be_the_program && is_a_wrapper && !is_a_keyword;
            may_be_the_program &= is_a_keyword || word.text.contains('=');
        }
    }

    /// Flags the placeholders that this interpreter reads as code, from its arguments or from stdin.
    fn flag_code_in_arguments(&mut self, program: &str, code: Code, arguments: &[Word], input: &[usize]) {
        let code_words = code_words(program, code, arguments);
        for word in &code_words {
            let is_whole = code_words.len() == 1 && word.text.is_empty() && word.values.len() == 1;
            self.flag(&word.values, program, is_whole);
        }
        let has_a_script = arguments
            .iter()
            .take_while(|word| !["-", "-s"].contains(&&*word.text))
            .any(names_a_script);
        let reads_stdin = match code {
            Code::AfterOption(..) => !has_a_script && !["env", "npx"].contains(&program),
            Code::AfterOptionAnywhere(..) | Code::AllAfter(1..) => true,
            Code::FirstOperand | Code::AllAfter(0) => false,
        };
        if code_words.is_empty() && reads_stdin && !arguments.iter().any(|word| word.text == "-m") {
            self.flag(input, program, false);
            self.stdin_reader = Some(program.to_owned());
        }
    }

    /// Records that `program` reads the placeholders at these places as code.
    fn flag(&mut self, places: &[usize], program: &str, is_whole: bool) {
        for place in places {
            let program = program.to_owned();
            self.found.entry(*place).or_insert(CodeUse { program, is_whole });
        }
    }
}

/// How many tokens there are before the next line break.
fn line_length(tokens: &[Token]) -> usize {
    tokens.iter().take_while(|token| **token != Token::Char('\n')).count()
}

/// The name of a program without its folder and its version. `$PYTHON` is taken to be what it says.
fn program_name(word: &str) -> String {
    let name = word.rsplit('/').next().unwrap_or_default();
    let name = name
        .strip_prefix('$')
        .map_or(name, |name| name.trim_matches(['{', '}']));
    name.trim_end_matches(|c: char| c.is_ascii_digit() || c == '.')
        .to_ascii_lowercase()
}

/// The placeholders that a command prints, if it is `echo` or `printf`. `last` is a word that has not yet ended.
fn printed_values(words: &[Word], last: &Word) -> Vec<usize> {
    if !words
        .first()
        .is_some_and(|word| ["echo", "printf"].contains(&&*word.text))
    {
        return Vec::new();
    }
    words
        .iter()
        .chain([last])
        .flat_map(|word| word.values.clone())
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::template::pieces;

    fn programs(template: &str) -> Vec<String> {
        let found = read_as_code(&pieces(template).unwrap());
        found.into_values().map(|it| it.program).collect()
    }

    #[test]
    fn a_placeholder_inside_another_programs_code_is_found() {
        let cases = [
            ("bash -c 'grep {{v}} notes'", "bash"),
            ("cd x && A=1 /bin/sh -ec \"lint {{v}}\"", "sh"),
            ("timeout 5 bash -euo pipefail -c 'a | b {{v}}'", "bash"),
            ("docker run --rm img sh -c 'cat '{{v}}", "sh"),
            ("find . -exec sh -c 'diff $1 {{v}}' _ {} \\;", "sh"),
            ("test \"$(sh -c 'wc {{v}}')\" = 1", "sh"),
            ("sh -c \"lint $(echo {{v}})\"", "sh"),
            ("\"$SHELL\" -c \\\n 'lint {{v}}' 2>&1", "shell"),
            ("if eval echo {{v}}; then :; fi", "eval"),
            ("uv run python3.12 -W ignore -c 'open(\"{{v}}\")'", "python"),
            ("node --eval='f({{v}})'", "node"),
            ("perl -ne'print if /{{v}}/' notes", "perl"),
            ("ssh -p 22 host test -f {{v}}", "ssh"),
            ("git submodule foreach 'ls {{v}}'", "foreach"),
            ("psql db.example -c \"select '{{v}}'\"", "psql"),
            ("sqlite3 a.db 'select {{v}}'", "sqlite"),
            ("awk -F , '/{{v}}/' notes", "awk"),
            ("sed -n -e 1p -e '/{{v}}/p' notes", "sed"),
            ("jq -e --arg a b '.{{v}}' a.json", "jq"),
            ("echo lint {{v}} | sh", "sh"),
            ("bash <<< 'lint {{v}}'", "bash"),
            ("python3 - <<EOF\nprint('{{v}}')\nEOF", "python"),
            ("cat <<-EOF | sh\nlint {{v}}\nEOF", "sh"),
            ("test $(( {{v}} + 1 )) = 2", "$((…))"),
        ];
        for (template, program) in cases {
            assert_eq!(programs(template), [program], "{template}");
        }
    }

    #[test]
    fn a_placeholder_that_is_an_argument_or_data_is_not() {
        let cases = [
            "bash -c 'lint \"$1\"' _ {{v}}",
            "V={{v}} sh -c 'lint \"$V\"' > {{v}}",
            "env V={{v}} python -c 'import os' {{v}}",
            "bash check.sh -c {{v}}",
            "python -m pytest -c {{v}}",
            "node {{v}}",
            "if grep -c eval {{v}}; then grep ssh {{v}}; fi",
            "sh -c true; lint {{v}} # sh -c {{v}}",
            "ssh {{v}} true",
            "awk -v name={{v}} '$1 == name' {{v}}",
            "sed -n 1p {{v}}",
            "jq --arg v {{v}} '.[$v]' {{v}}",
            "echo {{v}} | python check.py",
            "echo {{v}} | python -c 'input()'",
            "cat <<EOF\nsh -c {{v}}\nEOF\nlint {{v}}",
        ];
        for template in cases {
            assert_eq!(programs(template), [""; 0], "{template}");
        }
    }
}
