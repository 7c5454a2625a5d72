//! Splits a shell command into its steps, far enough to tell which programs it starts. It expands nothing.

/// Words that stand before a program without being one.
const LEADING_WORDS: [&str; 14] = [
    "!", "{", "}", "if", "then", "elif", "else", "fi", "while", "until", "do", "done", "time", "exec",
];

/// One simple command: its words without their quotes, from its program on.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Step {
    pub words: Vec<String>,
}

impl Step {
    /// The program, as it is written.
    pub fn program(&self) -> Option<&str> {
        self.words.first().map(String::as_str)
    }

    /// The program's name, without its folder.
    pub fn program_name(&self) -> Option<&str> {
        self.program().map(last_name)
    }

    /// The module that the step has Python run: the `pytest` of `python -m pytest`.
    pub fn python_module(&self) -> Option<&str> {
        let python = self
            .words
            .iter()
            .position(|word| last_name(word).starts_with("python"))?;
        let flag = self.words[python..].iter().position(|word| word == "-m")?;
        self.words.get(python + flag + 1).map(String::as_str)
    }

    /// Whether any of the step's words, without its folders, is one of these names.
    pub fn names_one_of(&self, names: &[&str]) -> bool {
        self.words.iter().any(|word| names.contains(&last_name(word)))
    }

    /// Whether it runs one of the `scripts` of a `package.json`.
    pub fn is_a_package_script(&self) -> bool {
        matches!(self.program_name(), Some("npm" | "pnpm" | "yarn" | "bun"))
    }
}

/// The word without its folders.
pub fn last_name(word: &str) -> &str {
    word.rsplit('/').next().unwrap_or(word)
}

/// Splits a command into its simple commands. What a command substitution holds stays a part of its word.
pub fn steps(command: &str) -> Vec<Step> {
    let mut steps = Vec::new();
    let mut words = Vec::new();
    let mut word = String::new();
    // What would close each quote or substitution that is open, innermost last.
    let mut open: Vec<char> = Vec::new();
    let mut characters = command.chars().chain(['\n']).peekable();
    while let Some(character) = characters.next() {
        match (open.last().copied(), character) {
            (Some(closing), _) if closing == character => {
                open.pop();
            }
            (Some('\''), _) => word.push(character),
            (_, '\\') => word.extend(characters.next().filter(|escaped| *escaped != '\n')),
            (_, '`') => {
                open.push('`');
                word.push('$');
            }
            (inside, '(') if word.ends_with('$') || inside == Some(')') => {
                open.push(')');
                word.push(character);
            }
            (None | Some(')' | '`'), '"' | '\'') => open.push(character),
            (Some(_), _) => word.push(character),
            (None, '#') if word.is_empty() => while characters.next_if(|next| *next != '\n').is_some() {},
            (None, '&') if word.ends_with(['>', '<']) => word.push(character),
            (None, ' ' | '\t' | '\r' | '\n' | ';' | '&' | '|' | '(' | ')') => {
                if !word.is_empty() {
                    words.push(std::mem::take(&mut word));
                }
                if !matches!(character, ' ' | '\t' | '\r') {
                    steps.extend(step_of(std::mem::take(&mut words)));
                }
            }
            (None, _) => word.push(character),
        }
    }
    steps
}

/// Makes a step of a simple command's words. There is none if they start no program, as in the head of a `for`.
fn step_of(words: Vec<String>) -> Option<Step> {
    let is_an_assignment = |word: &str| {
        let name = word.split_once('=').map(|(name, _)| name);
        name.is_some_and(|name| !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_'))
    };
    let leads = |word: &String| LEADING_WORDS.contains(&word.as_str()) || is_an_assignment(word);
    let words: Vec<_> = words.into_iter().skip_while(leads).collect();
    let first = words.first()?;
    (first != "for" && !first.contains(['<', '>'])).then_some(Step { words })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_step_starts_at_its_program() {
        let programs =
            |command| -> Vec<String> { steps(command).into_iter().map(|step| step.words[0].clone()).collect() };
        assert_eq!(
            programs("! A=1 lint 'a; b' 2>&1 | grep -F \"x && y\""),
            ["lint", "grep"]
        );
        assert_eq!(
            programs("(cd a && make) >log; test $(wc -l <(a) | cut) = `b; c` # d"),
            ["cd", "make", "test"]
        );
        assert_eq!(programs("for f in a b; do if x \\\n y; then z; fi; done"), ["x", "z"]);
        assert_eq!(programs("echo $((1 + (2))) \"it's\"; last"), ["echo", "last"]);
    }
}
