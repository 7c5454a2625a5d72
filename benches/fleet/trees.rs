//! What a job's tree costs in a large project, with mounts and without.

use std::{ffi::OsStr, fs, path::Path};

use serde_json::{Value, json};

use crate::{
    Options, meter,
    rounds::{interleave, median},
    support::{Project, STAND_IN, artifact, merged},
    table::Line,
};

#[derive(Debug)]
enum Preparer<'a> {
    Ours {
        mechanism: &'a str,
        is_a_queue: bool,
    },
    /// The queue of another build.
    Other(&'a Path),
    /// With no other build to compare with.
    Worktree,
}

pub(crate) fn measure(options: &Options) -> Vec<Line> {
    let files = options.size(50_000, 200);
    let ignored = options.size(10_000, 300);
    let rounds = options.rounds(3);
    let mut project = large_project(files, ignored);
    // No check runs here, and another build may not know this setting.
    project.env.remove(OsStr::new("PI_ACTORS__QUEUE__CHECK_PARALLEL"));
    let kinds = [
        ("namespaces", true),
        ("namespaces", false),
        ("landlock", true),
        ("landlock", false),
    ];
    let [a, b, c, d] = kinds.map(|(mechanism, is_a_queue)| Preparer::Ours { mechanism, is_a_queue });
    let peer = options.against.as_deref().map_or(Preparer::Worktree, Preparer::Other);
    let name = if options.against.is_some() {
        "The other build's queue"
    } else {
        "`git worktree add`"
    };
    let samples = interleave([a, b, c, d, peer].map(|preparer| (preparer, rounds)), |it| {
        prepare(&project, it)
    });
    let medians = samples.map(|rounds| [0, 1].map(|which| median(&rounds, |round| round[which])));
    let [peers_new, peers_used] = medians[4];
    let line = |((mechanism, is_a_queue), [new, used]): ((&str, bool), [f64; 2])| Line {
        measure: format!(
            "A {}'s tree under {mechanism}, with {files} files and {} MB ignored",
            if is_a_queue { "queue" } else { "plain batch" },
            ignored * IGNORED_FILE / 1_000_000
        ),
        ours: format!(
            "Used: {used:.2} s, **{:.2}** of the peer. New: {new:.2} s (n={rounds})",
            used / peers_used
        ),
        peers: vec![format!(
            "{name}, with no ignored files: {peers_used:.2} and {peers_new:.2} s"
        )],
        target: if mechanism == "namespaces" { "≤ 1" } else { "" },
        met: mechanism != "namespaces" || used <= peers_used,
    };
    kinds.into_iter().zip(medians).map(line).collect()
}

/// The size of each ignored file, in bytes.
const IGNORED_FILE: usize = 50_000;

fn large_project(files: usize, ignored: usize) -> Project {
    let project = Project::new().with_default_sandbox();
    for file in 0..files {
        project.write(
            &format!("src/{}/{file}.txt", file / 100),
            format!("{file}\n").repeat(200),
        );
    }
    for file in 0..ignored {
        project.write(
            &format!("node_modules/{}/{file}.js", file / 20),
            vec![b'x'; IGNORED_FILE],
        );
    }
    project.write(".gitignore", "node_modules/\n");
    project.git(&["add", "-A"]);
    project.git(&["-c", "gc.auto=0", "commit", "-qm", "Many files"]);
    project.git(&["gc", "-q"]);
    project
}

/// The seconds for a new folder, and for the last of three jobs in the same one.
fn prepare(project: &Project, preparer: &Preparer<'_>) -> [f64; 2] {
    assert!(project.program("sync").status().unwrap().success());
    let ours = crate::support::binary();
    let (binary, keys) = match preparer {
        Preparer::Worktree => return linked_worktree(project),
        Preparer::Other(binary) => (*binary, json!({"queue": {}})),
        Preparer::Ours { mechanism, is_a_queue } => {
            let queue = if *is_a_queue { json!({"queue": {}}) } else { json!({}) };
            (
                ours.as_path(),
                merged(queue, json!({"sandbox": {"mechanism": mechanism}})),
            )
        }
    };
    let job = |id: &str, after: &[&str]| json!({"id": id, "prompt": "Finish.", "kind": "check", "after": after});
    let keys = merged(
        keys,
        json!({"manager": {"enabled": false}, "worker": {"command": [STAND_IN]}}),
    );
    let plan = project.plan([job("a", &[]), job("b", &["a"]), job("c", &["b"])], keys);
    let ran = project.program(binary).args(["run", "--json", &plan]).output().unwrap();
    assert!(ran.status.success(), "{ran:?}");
    let status: Value = serde_json::from_slice(&ran.stdout).unwrap();
    let seconds = ["a", "c"].map(|id| attempt(&status, id)["laps"][0]["ms"].as_f64().unwrap() / 1e3);
    fs::remove_dir_all(project.dir.join(".pi")).unwrap();
    seconds
}

fn linked_worktree(project: &Project) -> [f64; 2] {
    let git = |words: &[&str]| meter::seconds(project.program("git").args(words));
    let new = git(&["worktree", "add", "-q", "--detach", "../linked"]);
    let used = git(&["-C", "../linked", "checkout", "-qf", "--detach"]) + git(&["-C", "../linked", "clean", "-ffdq"]);
    project.git(&["worktree", "remove", "../linked"]);
    [new, used]
}

fn attempt(status: &Value, id: &str) -> Value {
    let file = artifact(status, &format!("attempts/{id}/attempt-1/attempt.json"));
    serde_json::from_slice(&fs::read(file).unwrap()).unwrap()
}
