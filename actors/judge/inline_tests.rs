//! Finds and swaps the tests that lie in a file of code: Rust's test modules, and examples in documentation.

use std::ops::Range;

use super::edit::{Edit, hunks};

/// The text `after` with the tests that the file had before, if the edit has changed those.
pub(super) fn with_old_tests(edit: &Edit, after: &str) -> Option<String> {
    let mut text = with_old_examples(edit.old_text(), after);
    if edit.extension() == "rs" {
        text = with_modules_of(&text, edit.old_text());
    }
    (text != after && edit.after.is_some()).then_some(text)
}

/// The file's old code with its new test modules, if the edit has changed those.
pub(super) fn new_tests_on_old_code(edit: &Edit) -> Option<String> {
    if edit.extension() != "rs" || test_modules(edit.new_text()).is_empty() {
        return None;
    }
    let text = with_modules_of(edit.old_text(), edit.new_text());
    (text != edit.old_text()).then_some(text)
}

/// The names in each `#[cfg(test)] mod name;`, whose tests are in another file.
pub(super) fn declared_test_modules(text: &str) -> Vec<&str> {
    let declarations = text
        .split("#[cfg(test)]")
        .skip(1)
        .filter_map(|rest| rest.split_once(';'));
    let names = declarations.filter_map(|(item, _)| item.trim().strip_prefix("mod "));
    names.filter(|name| !name.contains(['{', ' '])).collect()
}

/// `code` with the test modules of `other` in place of its own.
fn with_modules_of(code: &str, other: &str) -> String {
    let mut replacements = test_modules(other).into_iter().map(|place| &other[place]);
    let mut text = String::new();
    let mut from = 0;
    for place in test_modules(code) {
        text += &code[from..place.start];
        match replacements.next() {
            Some(module) => text += module,
            None if text.ends_with("\n\n") => text.truncate(text.len() - 1),
            None => {}
        }
        from = place.end;
    }
    text += &code[from..];
    for module in replacements {
        text = text + "\n" + module;
    }
    text
}

/// The places of the text's test modules. Each runs from `#[cfg(test)]` over a `mod name {` to the brace that closes it
/// at the start of a line.
fn test_modules(text: &str) -> Vec<Range<usize>> {
    let mut modules = Vec::new();
    let mut start = None;
    let mut offset = 0;
    let mut is_open = false;
    let mut is_in_a_raw_string = false;
    for line in text.split_inclusive('\n') {
        let words = line.trim_end();
        if is_open && words == "}" && !is_in_a_raw_string {
            if let Some(start) = start.take() {
                modules.push(start..offset + line.len());
            }
            is_open = false;
        } else if is_open {
            let opening = line.rfind("r#\"");
            let closing = line.rfind("\"#");
            is_in_a_raw_string = opening > closing || is_in_a_raw_string && closing.is_none();
        } else if words.starts_with("#[cfg(test)]") || words.starts_with("#[cfg(all(test") {
            start = Some(offset);
            is_open = words.contains(" mod ") && words.ends_with('{');
        } else if start.is_some() && !words.starts_with("#[") {
            is_open = words.contains("mod ") && words.ends_with('{');
            if !is_open {
                start = None;
            }
        }
        offset += line.len();
    }
    modules
}

/// Puts back what the examples in the documentation expected.
fn with_old_examples(before: &str, after: &str) -> String {
    let is_a_doc_comment = |line: &&str| line.trim_start().starts_with("///") || line.trim_start().starts_with("//!");
    let is_a_prompt = |line: &str| line.trim_start().starts_with(">>> ");
    if !before.contains(">>> ") && !before.contains("/// assert") && !before.contains("//! assert") {
        return after.to_owned();
    }
    let mut text = String::new();
    let mut follows_a_prompt = false;
    for hunk in hunks(before, after) {
        let is_in_rust = hunk.old.iter().chain(&hunk.new).all(is_a_doc_comment)
            && hunk.old.iter().any(|line| line.contains("assert"));
        let is_in_python =
            follows_a_prompt && hunk.old.len() == 1 && hunk.new.len() == 1 && !hunk.old[0].contains("\"\"\"");
        follows_a_prompt = hunk.is_same && hunk.old.last().is_some_and(|line| is_a_prompt(line));
        text.extend(if is_in_rust || is_in_python { hunk.old } else { hunk.new });
    }
    text
}

#[cfg(test)]
mod tests {
    use super::*;

    fn file(code: &str, test: &str) -> String {
        format!("/// assert_eq!(f(), {test});\nfn g() {{}}\n{code}\n\n#[cfg(test)]\nmod tests {{\n    {test}\n}}\n")
    }

    #[test]
    fn new_code_gets_its_old_tests_and_old_code_its_new_ones() {
        let edit = Edit::of("a.rs", Some(&file("old", "1")), Some(&file("new", "2")));
        assert_eq!(with_old_tests(&edit, edit.new_text()), Some(file("new", "1")));
        assert!(
            new_tests_on_old_code(&edit)
                .unwrap()
                .ends_with("old\n\n#[cfg(test)]\nmod tests {\n    2\n}\n")
        );
        let edit = Edit::of("a.rs", Some(&file("old", "1")), Some(&file("new", "1")));
        assert_eq!(
            (with_old_tests(&edit, edit.new_text()), new_tests_on_old_code(&edit)),
            (None, None)
        );
    }

    #[test]
    fn every_module_counts_and_a_brace_in_a_string_ends_none() {
        let two = |test| file("code", "r#\"\n}\n\"#") + &file("more", test).replace("/// assert", "//");
        assert_eq!(test_modules(&two("1")).len(), 2);
        assert_eq!(with_modules_of(&two("2"), &two("1")).matches("    1\n").count(), 1);
        assert_eq!(
            declared_test_modules("#[cfg(test)]\nmod a;\n#[cfg(test)]\nmod b { use c; }"),
            ["a"]
        );
    }

    #[test]
    fn a_doctest_gets_what_it_expected() {
        let edit = Edit::of("a.py", Some(">>> f()\n1\n\nold\n"), Some(">>> f()\n2\n\nnew\n"));
        assert_eq!(with_old_tests(&edit, edit.new_text()).unwrap(), ">>> f()\n1\n\nnew\n");
    }
}
