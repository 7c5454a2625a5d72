//! The shape of a change: the edits that it makes, wherever and however often it makes them.
//!
//! One decision covers all the changes of a shape. So two changes have the same shape only if every word that one removes
//! or adds, the other removes or adds too. Only the file's own name may differ.

use std::{collections::BTreeSet, path::Path};

use crate::{
    model::text::digest,
    web::diff::{Diff, FileSummary, Replacement, words},
};

/// A larger change is always read by itself.
const MOST_LINES: usize = 2000;
/// Stands for the name of the edited file. No text file holds this character.
const OWN_NAME: &str = "\0";

/// A number that is equal for changes of the same shape. A change has none if its text does not tell all that it does.
pub(super) fn shape_of(diff: &Diff) -> Option<u64> {
    let is_opaque = diff.files.iter().any(|file| file.is_binary || !file.has_lines());
    if is_opaque || diff.files.is_empty() || !diff.warnings.is_empty() || diff.lines.len() > MOST_LINES {
        return None;
    }
    let mut edits = BTreeSet::new();
    for replacement in diff.replacements(0..diff.lines.len()) {
        let file = &diff.files[diff.lines[replacement.removed.start].file];
        let extension = Path::new(&file.path).extension().unwrap_or_default();
        for (removed, added) in edits_of(diff, &replacement, file) {
            edits.insert((extension, &file.notes, removed, added));
        }
    }
    Some(digest(format!("{edits:?}")))
}

/// The words that a replacement takes out and puts in, as pairs of texts.
fn edits_of(diff: &Diff, replacement: &Replacement, file: &FileSummary) -> Vec<(String, String)> {
    let own_name = Path::new(&file.path).file_stem().unwrap_or_default();
    let without_own_name = |text: &str| -> String {
        words(text)
            .map(|word| if word == own_name { OWN_NAME } else { word })
            .collect()
    };
    let mut edits = Vec::new();
    if let Some(pairs) = replacement.line_pairs() {
        for (removed, added) in pairs {
            let old = diff.text(removed);
            let new = diff.text(added);
            for edit in diff.word_edits(removed, added) {
                edits.push((without_own_name(&old[edit.old]), without_own_name(&new[edit.new])));
            }
        }
    } else {
        let [removed, added] = [&replacement.removed, &replacement.added].map(|lines| {
            let text: String = lines.clone().map(|line| format!("{}\n", diff.text(line))).collect();
            without_own_name(&text)
        });
        edits.push((removed, added));
    }
    edits
}

#[cfg(test)]
mod tests {
    use super::*;

    fn shape(path: &str, lines: &str) -> Option<u64> {
        let patch = format!("diff --git a/{path} b/{path}\n--- a/{path}\n+++ b/{path}\n@@ -1,9 +1,9 @@\n{lines}\n");
        shape_of(&Diff::parse(patch))
    }

    #[test]
    fn the_same_edit_has_one_shape_wherever_and_however_often_it_is_made() {
        let once = shape("a.py", "-print(total)\n+log(total)");
        assert!(once.is_some());
        let twice = "-    print(name, 1)\n+    log(name, 1)\n pass\n-print()\n+log()";
        assert_eq!(shape("src/b.py", twice), once);
        assert_eq!(shape("cart.py", "+# About cart."), shape("user.py", "+# About user."));
    }

    #[test]
    fn any_other_word_makes_another_shape() {
        let usual = shape("a.py", "-print(total)\n+log(total)");
        for lines in [
            "-print(total)\n+log(secret)",
            "-print(total)\n+    log(total)",
            "-print(total)\n+log(total)\n pass\n-check()",
            "-print(total)\n+log(total)\n pass\n+",
        ] {
            assert_ne!(shape("a.py", lines), usual, "{lines}");
        }
        assert_ne!(shape("a.sh", "-print(total)\n+log(total)"), usual);
    }

    #[test]
    fn a_change_that_its_lines_do_not_tell_has_no_shape() {
        let edit = "diff --git a/a b/a\n--- a/a\n+++ b/a\n@@ -1 +1 @@\n-x\n+y\n";
        for other in ["GIT binary patch\nliteral 1\n", "old mode 100644\nnew mode 100755\n"] {
            assert_eq!(
                shape_of(&Diff::parse(format!("{edit}diff --git a/b b/b\n{other}"))),
                None
            );
        }
    }
}
