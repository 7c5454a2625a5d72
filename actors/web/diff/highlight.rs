//! Colours one line of code. A diff shows lines without their file, so this goes by the line alone.

use std::{collections::BTreeSet, ops::Range, path::Path, sync::LazyLock};

use maud::{Markup, html};
use regex::Regex;

/// The names of the groups in [`syntax`], which are also their classes in the style sheet.
const CLASSES: [&str; 4] = ["comment", "string", "keyword", "literal"];
const KEYWORDS: &str = "as|async|await|break|case|catch|class|const|continue|def|do|done|elif|else|enum|except|export|\
                        extends|fi|finally|fn|for|from|func|function|if|impl|import|in|interface|let|match|mod|mut|new|\
                        package|private|pub|public|raise|return|static|struct|switch|then|throw|trait|try|type|use|var|\
                        while|with|yield";

static WITH_HASH_COMMENTS: LazyLock<Regex> = LazyLock::new(|| syntax(r"(?:^|\s)#.*", r"'(?:[^'\\]|\\.)*'"));
static WITH_SLASH_COMMENTS: LazyLock<Regex> = LazyLock::new(|| syntax(r"//.*|/\*.*?\*/", r"'(?:[^'\\]|\\.)*'"));
/// In Rust a lone quote starts a lifetime.
static RUST: LazyLock<Regex> = LazyLock::new(|| syntax(r"//.*|/\*.*?\*/", r"'(?:[^'\\]|\\.)'"));

/// Builds the pattern for a family of languages, from its patterns for a comment and for a single-quoted text.
fn syntax(comment: &str, single_quoted: &str) -> Regex {
    let string = format!(r#""(?:[^"\\]|\\.)*"|{single_quoted}"#);
    let literal = r"[0-9][0-9A-Za-z_.]*|true|false|null|nil|True|False|None";
    let edge = r"(?-u:\b)";
    let pattern = format!(
        "(?<comment>{comment})|(?<string>{string})|{edge}(?:(?<keyword>{KEYWORDS})|(?<literal>{literal})){edge}"
    );
    Regex::new(&pattern).expect("a valid regex")
}

fn syntax_of(path: &str) -> Option<&'static Regex> {
    match Path::new(path).extension()?.to_str()? {
        "py" | "rb" | "sh" | "bash" | "pl" | "r" | "toml" | "yaml" | "yml" => Some(&WITH_HASH_COMMENTS),
        "c" | "h" | "cc" | "cpp" | "hpp" | "cs" | "go" | "java" | "kt" | "scala" | "swift" | "php" | "dart" | "js"
        | "jsx" | "mjs" | "ts" | "tsx" | "json" => Some(&WITH_SLASH_COMMENTS),
        "rs" => Some(&RUST),
        _ => None,
    }
}

/// A line of the file at `path`, with its syntax coloured and its changed bytes marked.
pub(in crate::web) fn highlighted(path: &str, line: &str, changed: &[Range<usize>]) -> Markup {
    let mut tokens = Vec::new();
    if let Some(syntax) = syntax_of(path) {
        for found in syntax.captures_iter(line) {
            tokens.extend(
                CLASSES
                    .iter()
                    .find_map(|class| Some((found.name(class)?.range(), *class))),
            );
        }
    }
    // The line is cut wherever a token or a change starts or ends, so that each piece has one look.
    let mut cuts = BTreeSet::from([0, line.len()]);
    for range in tokens.iter().map(|(range, _)| range).chain(changed) {
        cuts.extend([range.start.min(line.len()), range.end.min(line.len())]);
    }
    html! {
        @for (start, end) in cuts.iter().zip(cuts.iter().skip(1)) {
            @let piece = &line[*start..*end];
            @let class = tokens.iter().find(|(range, _)| range.contains(start)).map(|(_, class)| *class);
            @if changed.iter().any(|range| range.contains(start)) {
                mark class=[class] { (piece) }
            } @else if let Some(class) = class {
                span class=(class) { (piece) }
            } @else {
                (piece)
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn code_is_coloured_and_marked_and_stays_text() {
        let line = highlighted("a.py", "if x: f('<b># é') # 1", &[3..4, 9..12]).into_string();
        let expected = "<span class=\"keyword\">if</span> <mark>x</mark>: f(<span class=\"string\">'</span>\
                        <mark class=\"string\">&lt;b&gt;</mark><span class=\"string\"># é'</span>)\
                        <span class=\"comment\"> # 1</span>";
        assert_eq!(line, expected);
        assert_eq!(highlighted("notes.md", "if <i>", &[]).into_string(), "if &lt;i&gt;");
    }
}
