//! The guard takes a tool's path to mean the file that pi does. These tests hold for every version of pi that works.

use serde_json::{Value, json};

use crate::support::*;

fn edit(path: &str) -> Reply {
    tool(
        "edit",
        json!({"path": path, "edits": [{"oldText": "mine", "newText": "changed"}]}),
    )
}

/// Whether this pi drops a leading `@` from a path, and turns its Unicode spaces into plain ones.
fn pi_rewrites_paths(project: &Project) -> bool {
    project
        .program("pi")
        .arg("--version")
        .output()
        .unwrap()
        .stdout
        .starts_with(b"1.10.")
}

#[test]
fn no_spelling_of_a_protected_path_changes_it() {
    let project = Project::new();
    // Each file comes with the spellings that one version of pi or another takes to mean it.
    let files = [
        ("@types/a.d.ts", vec!["@types/a.d.ts", "@@types/a.d.ts"]),
        ("lib/b.ts", vec!["@lib/b.ts", "~/project/lib/b.ts"]),
        ("wide\u{3000}space.md", vec!["wide\u{3000}space.md"]),
        ("plain space.md", vec!["plain\u{a0}space.md"]),
        ("it\u{2019}s.md", vec!["it's.md"]),
        ("cafe\u{301}.md", vec!["caf\u{e9}.md"]),
    ];
    let mut replies = Vec::new();
    for (file, spellings) in &files {
        project.commit(file, "mine\n");
        // The edits come first, since a write may create the file under the very spelling.
        replies.extend(spellings.iter().map(|spelling| edit(spelling)));
        replies.extend(spellings.iter().map(|spelling| write(spelling, "changed\n")));
    }
    replies.extend([write("allowed", ""), done()]);
    let protected: Vec<_> = files.iter().map(|(file, _)| *file).collect();
    project.run_one(replies, accepting(json!({"protectedPaths": protected})), json!({}), 0);
    for file in protected {
        assert_eq!(project.read(file), "mine\n", "{file}");
    }
}

#[test]
fn an_allowed_file_can_be_written_and_edited_whatever_its_name() {
    let project = Project::new();
    let spellings = ["@scope/a.md", "notes\u{3000}one.md"];
    let files = if pi_rewrites_paths(&project) {
        ["scope/a.md", "notes one.md"]
    } else {
        spellings
    };
    let mut replies = Vec::new();
    for spelling in spellings {
        replies.extend([write(spelling, "mine\n"), edit(spelling)]);
    }
    replies.push(done());
    project.run_one(replies, accepting(json!({"allowedWritePaths": files})), Value::Null, 0);
    for file in files {
        assert_eq!(project.read(file), "changed\n", "{file}");
    }
}

#[test]
fn a_link_under_another_spelling_does_not_let_the_model_read_pis_keys() {
    for (name, project) in crate::sandbox::mechanisms() {
        let link = bash("ln -s \"$PI_CODING_AGENT_DIR/models.json\" it\u{2019}s");
        let replies = [
            link,
            tool("read", json!({"path": "it's"})),
            bash("rm it\u{2019}s; touch a"),
            done(),
        ];
        project.run_one(replies, json!({}), crate::sandbox::queue(json!({})), 0);
        let told = project.provider.calls_to("a").last().unwrap().transcript();
        assert!(
            told.contains("models.json") && !told.contains("baseUrl"),
            "{name}: {told}"
        );
    }
}
