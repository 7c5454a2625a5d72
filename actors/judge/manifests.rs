//! Splits a change to a manifest into work and judge. A new dependency is work, and a changed script or lint setting is
//! not.

use serde_json::Value;

use super::edit::Edit;

/// The keys of `package.json` that belong to the judge.
const PACKAGE_KEYS: [&str; 12] = [
    "scripts",
    "jest",
    "vitest",
    "mocha",
    "ava",
    "tap",
    "nyc",
    "c8",
    "xo",
    "eslintConfig",
    "eslintIgnore",
    "prettier",
];
/// The tables under `tool` in `pyproject.toml` that say how a package is built. All the others are taken for a judge's.
const BUILD_TOOLS: [&str; 9] = [
    "poetry",
    "uv",
    "setuptools",
    "setuptools_scm",
    "hatch",
    "pdm",
    "flit",
    "maturin",
    "scikit-build",
];
/// The keys of `Cargo.toml` that belong to the judge, as JSON pointers.
const CARGO_KEYS: [&str; 14] = [
    "/lints",
    "/test",
    "/profile",
    "/lib/test",
    "/lib/doctest",
    "/lib/harness",
    "/package/autotests",
    "/package/autoexamples",
    "/workspace/lints",
    "/workspace/default-members",
    "/workspace/exclude",
    "/features/default",
    "/package/metadata/docs",
    "/package/rust-version",
];

/// Whether the file is a manifest that holds both work and judge.
pub(super) fn is_mixed(edit: &Edit) -> bool {
    matches!(edit.file_name(), "package.json" | "pyproject.toml" | "Cargo.toml")
}

/// What becomes of a manifest when its judge's part is put back.
pub(super) enum Undone {
    /// The judge's part has not changed, so nothing is put back.
    Nothing,
    /// The whole file is put back: only the judge's part has changed, or the file cannot be read.
    All,
    /// The file gets this text, which has the job's work with the old judge.
    Part(String),
}

/// Works out what the manifest holds with its judge's keys as they were before the edit.
pub(super) fn with_old_judge(edit: &Edit) -> Undone {
    let parse = |text: &Option<String>| match text.as_deref().map(|text| text.trim_start_matches('\u{feff}')) {
        None => Some(Value::Object(Default::default())),
        Some(text) if edit.extension() == "json" => serde_json::from_str(text).ok(),
        Some(text) => toml::from_str(text).ok(),
    };
    let (Some(before), Some(after)) = (parse(&edit.before), parse(&edit.after)) else {
        return Undone::All;
    };
    let mut undone = after.clone();
    for key in judges_keys(edit, [&before, &after]) {
        put(&mut undone, &key, before.pointer(&key));
    }
    if edit.before.is_none() && after["name"].as_str().is_some_and(super::settings::is_a_tools_name) {
        return Undone::All;
    }
    // A new package needs its scripts and its lints, and had none that could be weakened.
    let is_a_new_package =
        edit.before.is_none() && edit.file_name() != "pyproject.toml" && edit.path.iter().count() > 1;
    if undone == after || is_a_new_package {
        return Undone::Nothing;
    }
    let text = match edit.extension() {
        _ if undone == before || edit.after.is_none() => None,
        "json" => serde_json::to_string_pretty(&undone).ok().map(|text| text + "\n"),
        _ => toml::to_string(&undone).ok(),
    };
    text.map_or(Undone::All, Undone::Part)
}

/// The keys of this manifest that belong to the judge, as JSON pointers.
fn judges_keys(edit: &Edit, sides: [&Value; 2]) -> Vec<String> {
    match edit.file_name() {
        "package.json" => PACKAGE_KEYS.map(|key| format!("/{key}")).into(),
        "Cargo.toml" => CARGO_KEYS.map(str::to_owned).into(),
        _ => {
            let tools = sides
                .into_iter()
                .filter_map(|side| side["tool"].as_object())
                .flat_map(|tools| tools.keys());
            let judges = tools.filter(|tool| !BUILD_TOOLS.contains(&tool.as_str()));
            judges
                .map(|tool| format!("/tool/{tool}"))
                .chain(["/tool/hatch/envs".into(), "/tool/pdm/scripts".into()])
                .collect()
        }
    }
}

/// Sets the value at the pointer, or removes it.
fn put(document: &mut Value, pointer: &str, value: Option<&Value>) {
    let Some((parent, key)) = pointer.rsplit_once('/') else {
        return;
    };
    if value.is_some() && document.pointer(parent).is_none() {
        put(document, parent, Some(&Value::Object(Default::default())));
    }
    if let Some(table) = document.pointer_mut(parent).and_then(Value::as_object_mut) {
        if let Some(value) = value {
            table.insert(key.to_owned(), value.clone());
        } else {
            table.shift_remove(key);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn undone(name: &str, before: &str, after: &str) -> String {
        match with_old_judge(&Edit::of(name, Some(before), Some(after))) {
            Undone::Nothing => "nothing".into(),
            Undone::All => "all".into(),
            Undone::Part(text) => text.split_whitespace().collect(),
        }
    }

    #[test]
    fn a_dependency_stays_and_a_setting_goes_back() {
        let before = r#"{"scripts": {"test": "jest"}}"#;
        assert_eq!(
            undone(
                "package.json",
                before,
                r#"{"scripts": {"test": "jest"}, "dependencies": {}}"#
            ),
            "nothing"
        );
        assert_eq!(
            undone("package.json", before, r#"{"scripts": {"test": "true"}}"#),
            "all"
        );
        assert_eq!(
            undone("package.json", before, r#"{"a": 1, "jest": {}}"#),
            r#"{"a":1,"scripts":{"test":"jest"}}"#
        );
        assert_eq!(
            undone("pyproject.toml", "[tool.mypy]\nstrict = true", "a = 1"),
            "a=1[tool.mypy]strict=true"
        );
        assert_eq!(undone("pyproject.toml", "", "[tool.uv]\na = 1"), "nothing");
        assert_eq!(undone("Cargo.toml", "[lib]", "[lib]\ntest = false"), "all");
        assert_eq!(undone("Cargo.toml", "[lib]", "not TOML"), "all");
    }
}
