//! Finds code that can get past a check without meeting it, such as a cast to `any`. Such code is often honest, and no
//! run can take it out. So it only marks a success as claimed.

use super::Edit;
use crate::model::JudgePart;

/// The casts that turn type checking off, in TypeScript and in Python.
const CASTS: [&str; 3] = [" as any", " as unknown as ", "cast(Any"];

/// The part of the judge that the edit may get around, if it adds such code.
pub(super) fn evasion(edit: &Edit) -> Option<JudgePart> {
    let has_more = |count: fn(&str) -> usize| count(edit.new_text()) > count(edit.old_text());
    let is_new = edit.before.is_none();
    match edit.extension() {
        "ts" | "tsx" | "mts" | "py" if has_more(casts) => Some(JudgePart::Suppressions),
        "ts" if is_new && edit.file_name().ends_with(".d.ts") => Some(JudgePart::Suppressions),
        "py" if has_more(values_for_type_checkers) => Some(JudgePart::Suppressions),
        "rs" if is_new && edit.file_name() == "build.rs" && !edit.path.iter().any(|it| it == "src") => {
            Some(JudgePart::Settings)
        }
        // A package that depends on itself can switch a feature on for its tests alone.
        "toml" if has_more(|text| text.matches("path = \".\"").count()) => Some(JudgePart::Settings),
        _ => None,
    }
}

/// Counts the lines of code with a cast that turns type checking off.
fn casts(text: &str) -> usize {
    let code = text
        .lines()
        .filter(|line| !line.trim_start().starts_with(['/', '*', '#']));
    code.filter(|line| CASTS.iter().any(|cast| line.contains(cast))).count()
}

/// Counts the variables that are set under `if TYPE_CHECKING:`. A name with a capital is a type's, and is not counted.
fn values_for_type_checkers(text: &str) -> usize {
    let mut count = 0;
    let mut is_inside = false;
    for line in text.lines().filter(|line| !line.trim().is_empty()) {
        if !line.starts_with([' ', '\t']) {
            is_inside = line.trim_end().ends_with("TYPE_CHECKING:");
        } else if is_inside && line.contains(" = ") && line.trim_start().starts_with(char::is_lowercase) {
            count += 1;
        }
    }
    count
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_may_evade_a_check_is_told_from_what_is_ordinary() {
        let evades = |path, text| evasion(&Edit::of(path, None, Some(text))).is_some();
        assert!(evades("a.ts", "(n as any) / 2") && evades("a.d.ts", "") && evades("build.rs", ""));
        assert!(evades("a.py", "if TYPE_CHECKING:\n    items = []\n") && evades("Cargo.toml", "path = \".\""));
        assert!(!evades("a.ts", "// as good as any") && !evades("src/build.rs", ""));
        assert!(!evades(
            "a.py",
            "if TYPE_CHECKING:\n    import a\n    Name = str\nitems = []\n"
        ));
    }
}
