//! Many agents at once, beside pi-subagents, whose children share one process and have no sandbox and no checks.

use std::{fs, path::PathBuf, process::Command, thread, time::Duration};

use serde_json::json;

use crate::{
    Options, bare_pis, meter,
    rounds::{interleave, median},
    support::{Project, cue, done, tool, write},
    table::Line,
};

const PEER: &str = "pi-subagents@0.88.1";
const REPLY_SECONDS: f64 = 2.0;
const BETWEEN_READINGS: Duration = Duration::from_millis(500);

#[derive(Debug)]
enum Contender {
    Ours,
    Subagents,
    BarePis,
}

pub(crate) fn measure(options: &Options) -> Vec<Line> {
    let jobs = options.size(64, 4);
    let width = options.size(32, 2);
    let rounds = options.rounds(3);
    let extension = install_the_peer();
    let project = Project::new().with_default_sandbox();
    let ids: Vec<_> = (0..jobs).map(|number| format!("j{number}")).collect();
    for id in &ids {
        let replies = [write(&format!("out/{id}.txt"), id), done()];
        project
            .provider
            .by_turn(id, replies.map(|reply| reply.after(REPLY_SECONDS)).into());
    }
    let race = |contender: &Contender| {
        let seconds = match contender {
            Contender::Ours => meter::seconds(&mut ours(&project, &ids, width)),
            Contender::Subagents => meter::seconds(&mut subagents(&project, &ids, width, &extension)),
            Contender::BarePis => bare_pis::seconds(&project, &ids, width),
        };
        let results = project.dir.join("out");
        assert_eq!(results.read_dir().unwrap().count(), jobs);
        fs::remove_dir_all(results).unwrap();
        seconds
    };
    let contenders = [Contender::Ours, Contender::Subagents, Contender::BarePis];
    // A first run fills the caches of compiled code, which takes the peer about 5 s. So it is not counted.
    for contender in &contenders {
        race(contender);
    }
    let [seconds, peers_seconds, bare_seconds] =
        interleave(contenders.map(|contender| (contender, rounds)), race).map(|times| median(&times, |time| *time));
    // Reading the memory of many processes takes CPU time from them, so it has a run of its own.
    let [memory, peers_memory] =
        [Contender::Ours, Contender::Subagents].map(|contender| peak_memory_during(&project, || race(&contender)));
    vec![
        Line {
            measure: format!("{jobs} two-turn jobs, {width} at once, {REPLY_SECONDS} s a reply"),
            ours: format!(
                "**{:.2}** of the peer: {seconds:.1} s (n={rounds})",
                seconds / peers_seconds
            ),
            peers: vec![
                format!("{PEER}: {peers_seconds:.1} s"),
                format!("Bare pis: {bare_seconds:.1} s"),
            ],
            target: "≤ 1.10",
            met: seconds / peers_seconds <= 1.1,
        },
        Line {
            measure: "The peak PSS of all processes there".into(),
            ours: format!("**{:.0} MiB** for each worker: {memory:.0} MiB", memory / width as f64),
            peers: vec![format!("{PEER}: {peers_memory:.0} MiB")],
            target: "≤ 45 MiB for each worker",
            met: memory / width as f64 <= 45.0,
        },
    ]
}

fn install_the_peer() -> PathBuf {
    let folder = PathBuf::from(env!("CARGO_TARGET_TMPDIR")).join(PEER);
    let extension = folder.join("node_modules/pi-subagents/bundle/index.js");
    if !extension.exists() {
        let mut npm = Command::new("npm");
        npm.args([
            "install",
            "--silent",
            "--legacy-peer-deps",
            "--ignore-scripts",
            PEER,
            "--prefix",
        ]);
        assert!(
            npm.arg(&folder).status().unwrap().success(),
            "{PEER} cannot be installed"
        );
    }
    extension
}

fn ours(project: &Project, ids: &[String], width: usize) -> Command {
    let job =
        |id: &String| json!({"id": id, "prompt": cue(id), "acceptance": {"requiredPaths": [format!("out/{id}.txt")]}});
    let plan = project.plan(Vec::from_iter(ids.iter().map(job)), json!({"concurrency": width}));
    project.command(&["run", &plan])
}

fn subagents(project: &Project, ids: &[String], width: usize, extension: &std::path::Path) -> Command {
    let settings =
        json!({"toolActivation": "eager", "globalConcurrencyLimit": width, "maxSubagentSpawnsPerRun": ids.len()});
    project.file("agent/extensions/subagent/config.json", settings.to_string());
    let mut children = Vec::new();
    for id in ids {
        children.push(
            json!({"key": id, "agent": "delegate", "task": cue(id), "context": "fresh", "acceptance": false, "async": false}),
        );
    }
    let workflow = project.file(
        "race.js",
        format!("await runs.all({});\nreturn 'done';", json!(children)),
    );
    let start_them = tool("subagent", json!({"workflow": workflow, "async": false}));
    project.provider.by_turn("parent", vec![start_them, done()]);
    let mut pi = project.program("pi");
    pi.args(["--print", "--no-approve", "--model", "scripted/worker", "--extension"]);
    pi.arg(extension).arg(cue("parent")).env("TMPDIR", &project.home);
    pi
}

/// The most memory that the project's processes have during the work, in MiB.
fn peak_memory_during<T: Send>(project: &Project, work: impl FnOnce() -> T + Send) -> f64 {
    thread::scope(|scope| {
        let working = scope.spawn(work);
        let mut peak = 0.0;
        while !working.is_finished() {
            peak = memory_of_all_processes(project).max(peak);
            thread::sleep(BETWEEN_READINGS);
        }
        peak
    })
}

/// The PSS of the project's processes.
fn memory_of_all_processes(project: &Project) -> f64 {
    let mut sum = 0.0;
    for id in project.processes().keys() {
        sum += meter::mebibytes(&format!("/proc/{id}/smaps_rollup"), "Pss").unwrap_or(0.0);
    }
    sum
}
