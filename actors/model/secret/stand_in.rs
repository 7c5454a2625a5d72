//! Gives secrets stand-ins, and puts the real values back.
//!
//! A stand-in has its secret's length and kinds of characters, so a program that checks those still starts. Apart from
//! that shape it depends only on the secret's name and place.

use std::{collections::HashMap, ops::Range, path::Path};

use super::{assignments, secret_parts};
use crate::text::digest;

/// A stand-in of this length is taken to be unique in its file. A shorter one could be another variable's ordinary
/// value.
const SHORTEST_UNIQUE: usize = 12;

/// Whether the file is named like `.env`, and is no template of one.
pub fn is_env_file(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    let is_a_template = ["example", "sample", "template", "dist"]
        .iter()
        .any(|ending| name.ends_with(ending));
    name.starts_with(".env") && !is_a_template
}

/// One secret in a file of settings: its variable's name, its place in the text, and its stand-in.
struct Replacement<'a> {
    name: &'a str,
    place: Range<usize>,
    stand_in: String,
}

/// Finds each secret in a file of settings, and makes its stand-in.
fn replacements(text: &str) -> Vec<Replacement<'_>> {
    let mut found = Vec::new();
    let mut seen = HashMap::new();
    for assignment in assignments(text) {
        let name = assignment.name;
        let start = assignment.value.start;
        let occurrence = seen.entry(name).or_insert(0);
        *occurrence += 1;
        for (number, part) in secret_parts(name, &text[assignment.value]).into_iter().enumerate() {
            let place = start + part.start..start + part.end;
            let stand_in = stand_in(&text[place.clone()], &format!("{name} {occurrence} {number}"));
            found.push(Replacement { name, place, stand_in });
        }
    }
    found
}

/// Makes a fake value with the secret's length and shape. The seed decides its characters.
fn stand_in(secret: &str, seed: &str) -> String {
    let mut random = fastrand::Rng::with_seed(digest(seed));
    let radix = if secret.chars().all(|c| c.is_ascii_digit()) {
        10
    } else {
        16
    };
    let label = match secret.len() {
        _ if secret.chars().all(|c| c.is_ascii_hexdigit()) => "",
        ..SHORTEST_UNIQUE => "s",
        _ => "standin",
    };
    let mut label = label.chars();
    let mut text = String::new();
    let mut is_escaped = false;
    for character in secret.chars() {
        if is_escaped || character.is_ascii_whitespace() || "\\=-_.:".contains(character) {
            text.push(character);
        } else {
            text.push(label.next().unwrap_or_else(|| random.digit(radix)));
        }
        is_escaped = character == '\\' && !is_escaped;
    }
    text
}

/// The text of a file of settings, with a stand-in for each secret.
pub fn text_with_stand_ins(text: &str) -> String {
    let mut changed = text.to_owned();
    for replacement in replacements(text).into_iter().rev() {
        changed.replace_range(replacement.place, &replacement.stand_in);
    }
    changed
}

/// A variable's value, with a stand-in for each secret in it.
pub fn value_with_stand_ins(name: &str, value: &str) -> String {
    let mut changed = value.to_owned();
    for part in secret_parts(name, value).into_iter().rev() {
        changed.replace_range(part.clone(), &stand_in(&value[part], name));
    }
    changed
}

/// Replaces each stand-in that is left in `edited` with the value that it stands for in `real`.
pub fn put_back_real_values(edited: &str, real: &str) -> String {
    let mut text = edited.to_owned();
    for Replacement { name, place, stand_in } in replacements(real) {
        let secret = &real[place];
        if stand_in.len() >= SHORTEST_UNIQUE {
            text = text.replace(&stand_in, secret);
            continue;
        }
        let own = assignments(&text).into_iter().filter(|it| it.name == name);
        let values: Vec<_> = own.map(|it| it.value).collect();
        for value in values.into_iter().rev() {
            let restored = text[value.clone()].replace(&stand_in, secret);
            text.replace_range(value, &restored);
        }
    }
    text
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    const FILE: &str = "PORT=8080\r\n# API_KEY=old-Zr41mXw0Lp7\r\nAPI_KEY=new-Zr41mXw0Lp7\r\nDB_PASSWORD=hunter\r\n\
        DATABASE_URL=postgres://app:q8Zr41mXw0@db.invalid/prod\r\nSIGNING_KEY=00ff00ff00ff00ff\r\n";

    #[test]
    fn stand_ins_keep_the_shape_of_the_file_and_none_of_its_secrets() {
        let shown = text_with_stand_ins(FILE);
        assert_eq!(shown.len(), FILE.len());
        for secret in ["Zr41", "hunter", "00ff00ff"] {
            assert!(!shown.contains(secret), "{shown}");
        }
        assert!(shown.starts_with("PORT=8080\r\n") && shown.contains("@db.invalid/prod\r\n"));
        assert_eq!(text_with_stand_ins(&shown), shown);
    }

    #[test]
    fn an_edit_around_the_stand_ins_keeps_the_real_values() {
        let edit = |text: &str| {
            text.replace("db.invalid", "other.invalid")
                .replace("\nAPI_KEY", "\nRENAMED_KEY")
                + "NEW=1\n"
        };
        assert_eq!(
            put_back_real_values(&edit(&text_with_stand_ins(FILE)), FILE),
            edit(FILE)
        );
    }

    proptest! {
        #![proptest_config(crate::testing::seeded(256))]

        #[test]
        fn any_values_come_back(values in proptest::collection::vec("[ -~é]{0,30}", 1..5)) {
            let mut file = String::new();
            for (number, value) in values.iter().enumerate() {
                file += &format!("TOKEN_{number}={value}\n");
            }
            prop_assert_eq!(put_back_real_values(&text_with_stand_ins(&file), &file), file);
        }
    }
}
