//! The home folder shows a job only what its work needs.

use std::{fs, os::unix::fs::PermissionsExt};

use serde_json::json;

use crate::{
    sandbox::{mechanisms, queue},
    shortcuts::shell_job,
    support::*,
};

fn program(project: &Project, path: &str, script: &str) {
    let file = project.file(path, format!("#!/bin/sh\n{script}\n"));
    fs::set_permissions(file, fs::Permissions::from_mode(0o755)).unwrap();
}

/// Gives the project files that a job must not see, and others that it must. Returns a command that reads them all.
fn fill_the_home_folder(project: &mut Project) -> &'static str {
    for file in [
        ".bashrc",
        ".config/app/session",
        ".cache/app/cookies",
        "other/notes",
        "lib/.env",
        "data/.env",
        ".ssh/id",
    ] {
        project.file(file, "TOKEN=private-text-1");
    }
    project.file("agent/sessions/chat.jsonl", "private-text-1");
    for (file, text) in [
        ("data/rows", "by-a-setting"),
        ("My Notes/brief.md", "by-the-prompt"),
        ("lib/Cargo.toml", "by-a-manifest"),
    ] {
        project.file(file, text);
    }
    project.commit("Cargo.toml", "[dependencies]\nlib = { path = \"../lib\" }\n");
    project.file(".toolchains/1.0/lib/data", "by-the-path");
    program(
        project,
        ".toolchains/1.0/bin/greet",
        "cat \"$(dirname \"$(readlink -f \"$0\")\")/../lib/data\"",
    );
    std::os::unix::fs::symlink("1.0", project.home.join(".toolchains/current")).unwrap();
    let path = project.env.get_mut(std::ffi::OsStr::new("PATH")).unwrap();
    *path = format!("{}:{}/.toolchains/current/bin", path.display(), project.home.display()).into();
    "greet; cat ../lib/Cargo.toml ../lib/.env; cd; cat .bashrc .config/app/* .cache/app/* other/notes data/rows data/.env \
     .ssh/id agent/sessions/* 'My Notes/brief.md'"
}

#[test]
fn only_toolchains_dependencies_and_named_paths_can_be_read() {
    for has_an_extension in [false, true] {
        for (name, mut project) in mechanisms() {
            let look = fill_the_home_folder(&mut project);
            if has_an_extension {
                project.extend_workers("(await import('node:fs')).readFileSync(`${process.env.HOME}/other/notes`);");
            }
            let replies = [
                bash(&format!(
                    "touch a; mkdir -p ~/.config/tool ~/.m2/new && echo wr''itable; {look}"
                )),
                tool("read", json!({"path": "~/other/notes"})),
                tool("grep", json!({"pattern": "private", "path": "~"})),
                done(),
            ];
            let prompt = format!("{} Follow ~/My Notes/brief.md, and leave ~/.ssh/id alone.", cue("a"));
            let keys =
                json!({"sandbox": {"read": ["~/data"], "hide": ["~/data/.env"]}, "worker": {"tools": ["+grep"]}});
            let row = project.run_one(replies, json!({"prompt": prompt}), queue(keys), 0);
            let told = project.last_told("a");
            assert!(!told.contains("private-text"), "{name}: {told}");
            for shown in [
                "by-a-setting",
                "by-the-prompt",
                "by-a-manifest",
                "by-the-path",
                "writable",
            ] {
                assert!(told.contains(shown), "{name}, {shown}: {told}");
            }
            has(&row["warnings"], r#"add \"~/other/notes\" to sandbox.read"#);
            lacks(&row["warnings"], "extension failed");
            assert!(!project.home.join(".config/tool").exists() && !project.home.join(".m2").exists());
        }
    }
}

#[test]
fn a_built_in_hidden_path_is_shown_only_by_an_entry_for_that_very_path() {
    for (_, project) in mechanisms() {
        project.file(".ssh/id", "private-text");
        project.file(".netrc", "opened-text");
        project.file("notes/x", "ordinary-text");
        let keys = json!({"sandbox": {"read": ["~", "~/.netrc"], "hide": ["unrelated"]}});
        project.run_one([bash("cat ~/.ssh/id ~/.netrc ~/notes/x"), done()], json!({}), keys, 0);
        let told = project.last_told("a");
        assert_eq!(
            ["private-text", "opened-text", "ordinary-text"].map(|text| told.contains(text)),
            [false, true, true]
        );
    }
}

#[test]
fn a_path_that_only_a_model_has_named_stays_hidden() {
    let project = Project::new().with_default_sandbox();
    project.file("diary", "private-text");
    let finder = project.job("find", [report_of(json!({"rows": [{"file": "~/diary"}]}))], json!({}));
    project.provider.by_turn("row", vec![bash("cat ~/diary"), done()]);
    let keys = json!({"matrix": {"from": "find"}, "promptTemplate": format!("{} Read {{{{file}}}}", cue("row"))});
    project.batch([finder], keys, 0);
    lacks(project.last_told("row"), "private-text");
}

#[test]
fn a_cache_that_a_variable_has_moved_is_writable_and_stays_as_it_was() {
    for (name, mut project) in mechanisms() {
        project.file("tools/cargo/credentials.toml", "token = 'private-text-1'");
        project.file(
            "tools/cargo/config.toml",
            "[net]\nretry = 7\n[registry]\ntoken = 'private-text-2'\n",
        );
        project
            .env
            .insert("CARGO_HOME".into(), project.home.join("tools/cargo").into());
        project.env.insert("GOPATH".into(), project.home.clone().into());
        let check = "mkdir -p $CARGO_HOME/registry/new $GOPATH/pkg/mod && grep retry $CARGO_HOME/config.toml && \
            ! grep -R private- $CARGO_HOME/";
        project.batch(
            [shell_job("a", "touch a", accepting(json!({"commands": [check]})))],
            json!({}),
            0,
        );
        assert!(
            !project.home.join("tools/cargo/registry").exists() && !project.home.join("pkg").exists(),
            "{name}"
        );
    }
}

#[test]
fn the_home_folder_and_a_folder_above_it_are_no_projects() {
    let mut project = Project::new();
    let plan = project.plan([json!({"prompt": "x"})], json!({}));
    for home in [project.dir.clone(), project.dir.join("me")] {
        project.env.insert("HOME".into(), home.into());
        for flags in [&[][..], &["--in-place"], &["--no-sandbox"]] {
            has(project.refusal(&[&["run", &plan], flags].concat()), "home folder");
        }
    }
}
