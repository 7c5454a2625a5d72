//! What isolation costs: a job's folder in a large repository, and the sandbox around an attempt.

use std::{fs, path::Path};

use serde_json::{Value, json};

use crate::{
    Options, meter,
    rounds::{interleave, median},
    support::{Project, STAND_IN, artifact, bash, done},
    table::Line,
};

#[derive(Debug)]
enum Preparer<'a> {
    Binary(&'a Path),
    /// With no other build to compare with.
    Worktree,
}

pub(crate) fn measure(options: &Options) -> Vec<Line> {
    [folders(options), sandbox(options)].into_iter().flatten().collect()
}

fn folders(options: &Options) -> Vec<Line> {
    let (project, files, rounds) =
        (Project::new().with_default_sandbox(), options.size(50_000, 200), options.rounds(5));
    (0..files)
        .for_each(|file| project.write(&format!("src/{}/{file}.txt", file / 100), format!("{file}\n").repeat(200)));
    project.git(&["add", "-A"]);
    project.git(&["-c", "gc.auto=0", "commit", "-qm", "Many files"]);
    project.git(&["gc", "-q"]);
    let ours = Preparer::Binary(env!("CARGO_BIN_EXE_pi-actors").as_ref());
    let peer = options.against.as_deref().map_or(Preparer::Worktree, Preparer::Binary);
    let name = if options.against.is_some() { "the other build" } else { "`git worktree add`" };
    let samples = interleave([(ours, rounds), (peer, rounds)], |preparer| prepare(&project, preparer));
    let line = |(which, folder): (usize, &str)| {
        let [ours, peer] = samples.each_ref().map(|rounds| median(rounds, |round| round[which]));
        Line {
            measure: format!("Preparing {folder} with {files} files"),
            ours: format!("**{:.2}** of the peer: {ours:.2} s (n={rounds})", ours / peer),
            peers: vec![format!("{name}: {peer:.2} s (n={rounds})")],
            target: "≤ 1.2 of the last release",
            met: ours / peer <= 1.2,
        }
    };
    ["a new folder", "a used folder"].into_iter().enumerate().map(line).collect()
}

/// The seconds for a new folder, and for the next job in the same one.
fn prepare(project: &Project, preparer: &Preparer<'_>) -> [f64; 2] {
    assert!(project.program("sync").status().unwrap().success());
    let Preparer::Binary(binary) = preparer else {
        let git = |words: &[&str]| meter::seconds(project.program("git").args(words));
        let new = git(&["worktree", "add", "-q", "--detach", "../linked"]);
        let used =
            git(&["-C", "../linked", "checkout", "-qf", "--detach"]) + git(&["-C", "../linked", "clean", "-ffdq"]);
        project.git(&["worktree", "remove", "../linked"]);
        return [new, used];
    };
    let job = |id: &str, after: &[&str]| json!({"id": id, "prompt": "Finish.", "kind": "check", "after": after});
    let keys = json!({"queue": {}, "manager": {"enabled": false}, "worker": {"command": [STAND_IN]}});
    let ran = project
        .program(binary)
        .args(["run", "--json", &project.plan([job("a", &[]), job("b", &["a"])], keys)])
        .output()
        .unwrap();
    assert!(ran.status.success(), "{ran:?}");
    let status: Value = serde_json::from_slice(&ran.stdout).unwrap();
    let seconds = ["a", "b"].map(|id| attempt(&status, id)["laps"][0]["ms"].as_f64().unwrap() / 1e3);
    fs::remove_dir_all(project.dir.join(".pi")).unwrap();
    seconds
}

fn attempt(status: &Value, id: &str) -> Value {
    serde_json::from_slice(&fs::read(artifact(status, &format!("attempts/{id}/attempt-1/attempt.json"))).unwrap())
        .unwrap()
}

fn sandbox(options: &Options) -> Vec<Line> {
    let (project, rounds) = (Project::new().with_default_sandbox(), options.rounds(10));
    // What a developer's home folder has, since each of these costs a mount.
    for folder in [".ssh", ".aws", ".gnupg", ".config/gh", ".cache", ".npm", ".cargo", ".rustup"] {
        project.file(&format!("{folder}/file"), "");
    }
    project.provider.by_turn("", vec![bash("true"), done()]);
    let line = |(child, command, jobs): (&str, &str, usize)| {
        let job = |number| json!({"id": format!("j{number}"), "prompt": "Finish.", "kind": "check", "acceptance": {"commands": ["true"]}});
        let samples = interleave([(true, rounds), (false, rounds)], |enabled| {
            let keys = json!({"concurrency": 1, "worker": {"command": [command]}, "sandbox": {"enabled": enabled}});
            let run = meter::run_plan(&project, &project.plan(Vec::from_iter((0..jobs).map(job)), keys));
            assert_eq!(run.code, Some(0), "{}", run.stderr);
            let status: Value = serde_json::from_str(&run.stdout).unwrap();
            let ms = |number| {
                let time =
                    |key: &str| status["jobs"][number][key].as_str().unwrap().parse::<jiff::Timestamp>().unwrap();
                time("finishedAt").duration_since(time("startedAt")).as_secs_f64() * 1e3
            };
            (0..jobs).map(ms).collect::<Vec<_>>()
        });
        let [confined, free] = samples.map(|rounds| median(&rounds.concat(), |ms| *ms));
        Line {
            measure: format!("What the sandbox adds to an attempt of {child}"),
            ours: format!("**{:.0} ms**: {confined:.0} ms (n={})", confined - free, rounds * jobs),
            peers: vec![format!("`--no-sandbox`: {free:.0} ms")],
            target: "≤ 30 ms",
            met: confined - free <= 30.0,
        }
    };
    let children = [("an instant child, with a check", STAND_IN, 20), ("pi, with a shell call and a check", "pi", 8)];
    children.map(line).into()
}
