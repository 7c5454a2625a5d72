//! The programs that read code, and which of their arguments that code is.

/// One word of a shell command.
#[derive(Default)]
pub(super) struct Word {
    /// The word's literal characters, without its quotes and its placeholders.
    pub text: String,
    /// The places, among the template's pieces, of the placeholders in it.
    pub values: Vec<usize>,
    /// Whether the word has begun. An empty pair of quotes begins a word too.
    pub exists: bool,
}

/// Which of a program's arguments are code.
#[derive(Clone, Copy)]
pub(super) enum Code {
    /// The word after one of these short or long options. With no script to run, the program reads code from stdin.
    AfterOption(&'static str, &'static [&'static str]),
    /// The word after one of these options, wherever it stands. It is for a program whose operands are not a script.
    AfterOptionAnywhere(&'static str, &'static [&'static str]),
    /// The first operand, unless an option gives the code.
    FirstOperand,
    /// All arguments but this many operands, which name a host or a database.
    AllAfter(usize),
}

/// Which arguments of this program are code, if it is a known interpreter.
pub(super) fn code_of(program: &str) -> Option<Code> {
    Some(match program {
        "sh" | "bash" | "dash" | "ash" | "ksh" | "zsh" | "fish" | "csh" | "tcsh" | "shell" => {
            Code::AfterOption("c", &["--command"])
        }
        "python" | "pypy" | "ipython" => Code::AfterOption("c", &[]),
        "node" | "nodejs" | "bun" | "tsx" | "ts-node" => Code::AfterOption("ep", &["--eval", "--print"]),
        "perl" | "ruby" | "lua" | "luajit" | "rscript" | "r" | "julia" | "osascript" | "elixir" | "groovy" => {
            Code::AfterOption("eE", &["--eval"])
        }
        "php" => Code::AfterOption("r", &[]),
        "pwsh" | "powershell" => Code::AfterOption("c", &["-Command", "-command"]),
        "su" | "runuser" | "flock" | "script" | "psql" | "duckdb" => Code::AfterOptionAnywhere("c", &["--command"]),
        "mysql" | "mariadb" | "mongosh" => Code::AfterOptionAnywhere("e", &["--execute", "--eval"]),
        "nix-shell" => Code::AfterOptionAnywhere("", &["--run", "--command"]),
        "npx" => Code::AfterOption("c", &["--call"]),
        "env" => Code::AfterOption("S", &["--split-string"]),
        "awk" | "gawk" | "mawk" | "sed" | "gsed" | "jq" | "yq" => Code::FirstOperand,
        "eval" | "trap" | "let" | "watch" | "hyperfine" | "parallel" | "foreach" => Code::AllAfter(0),
        "ssh" | "sqlite" => Code::AllAfter(1),
        _ => return None,
    })
}

fn is_an_option(word: &Word) -> bool {
    word.text.starts_with('-')
}

/// Whether the word may be the path of a script.
pub(super) fn names_a_script(word: &Word) -> bool {
    !is_an_option(word) && (word.text.contains(['.', '/']) || !word.values.is_empty())
}

/// The arguments that the program reads as code.
pub(super) fn code_words<'w>(program: &str, code: Code, arguments: &'w [Word]) -> Vec<&'w Word> {
    match code {
        Code::AfterOption(letters, long) => after_options(arguments, letters, long, true),
        Code::AfterOptionAnywhere(letters, long) => after_options(arguments, letters, long, false),
        Code::FirstOperand => {
            let is_sed = program.ends_with("sed");
            let given = after_options(
                arguments,
                if is_sed { "e" } else { "" },
                &["--expression", "--source"],
                false,
            );
            let is_in_a_file = arguments
                .iter()
                .any(|word| ["-f", "--file", "--from-file"].contains(&&*word.text));
            if !given.is_empty() || is_in_a_file {
                return given;
            }
            let values_taken = |option: &str| match option {
                "--arg" | "--argjson" | "--slurpfile" | "--rawfile" => 2,
                "-v" | "-F" | "--indent" => 1,
                _ => 0,
            };
            let mut operands = operands(arguments, values_taken).into_iter();
            // The `sed` of BSD takes an empty word after `-i`.
            let first = operands.find(|word| !word.values.is_empty() || !["", "eval"].contains(&&*word.text));
            first.into_iter().collect()
        }
        // What follows `:::` is data, which `parallel` quotes.
        Code::AllAfter(0) => arguments.iter().take_while(|word| word.text != ":::").collect(),
        Code::AllAfter(skipped) => {
            let takes_a_value =
                |option: &str| option.len() == 2 && option.ends_with(|c| "bcDEeFIiJLlmOopQRSWw".contains(c));
            let named = operands(arguments, |option| usize::from(takes_a_value(option)));
            let Some(last) = named.get(skipped - 1) else {
                return Vec::new();
            };
            let rest = arguments.iter().skip_while(|word| !std::ptr::eq(*word, *last));
            rest.skip(1).collect()
        }
    }
}

/// The words that are neither options nor their values.
fn operands(arguments: &[Word], values_taken: impl Fn(&str) -> usize) -> Vec<&Word> {
    let mut operands = Vec::new();
    let mut to_skip = 0;
    for word in arguments {
        if to_skip > 0 {
            to_skip -= 1;
        } else if !is_an_option(word) {
            operands.push(word);
        } else if word.values.is_empty() {
            to_skip = values_taken(&word.text);
        }
    }
    operands
}

/// The values of these short and long options. With `ends_at_a_script`, the options after a script are the script's.
fn after_options<'w>(arguments: &'w [Word], letters: &str, long: &[&str], ends_at_a_script: bool) -> Vec<&'w Word> {
    let mut found = Vec::new();
    // Whether an option has announced code, which the next operand then is.
    let mut is_due = false;
    let mut follows_an_option = false;
    for word in arguments {
        if is_an_option(word) {
            let (name, attached) = word.text.split_once('=').unwrap_or((&word.text, ""));
            let cluster: String = word.text[1..].chars().take_while(char::is_ascii_alphabetic).collect();
            let gives_code = long.contains(&name) || cluster.contains(|letter| letters.contains(letter));
            let is_attached = !word.values.is_empty() || !attached.is_empty();
            if gives_code && is_attached {
                found.push(word);
            }
            is_due |= gives_code && !is_attached;
            if ends_at_a_script && word.text == "-m" && !is_due {
                break;
            }
        } else if std::mem::take(&mut is_due) {
            // In `bash -co pipefail CODE` the code is one word further on.
            is_due = word.text == "pipefail";
            found.push(word);
        } else if ends_at_a_script && !follows_an_option && names_a_script(word) {
            break;
        }
        follows_an_option = is_an_option(word);
    }
    found
}
