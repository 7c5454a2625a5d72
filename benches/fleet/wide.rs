//! Many agents at once, beside pi-subagents, whose children share one process and have no sandbox and no checks.

use std::{
    fs,
    path::PathBuf,
    process::{Command, Stdio},
    time::{Duration, Instant},
};

use serde_json::json;

use crate::{
    Options, meter,
    rounds::{interleave, median},
    support::{Project, cue, done, tool, write},
    table::Line,
};

const PEER: &str = "pi-subagents@0.88.1";
const REPLY_SECONDS: f64 = 2.0;
/// Reading every process's memory takes time too, so it is done seldom.
const BETWEEN_READINGS: Duration = Duration::from_secs(1);

#[derive(Debug)]
enum Contender {
    Ours,
    Subagents,
}

#[derive(Debug)]
struct Sample {
    seconds: f64,
    peak_mebibytes: f64,
}

pub(crate) fn measure(options: &Options) -> Vec<Line> {
    let jobs = options.size(64, 4);
    let width = options.size(32, 2);
    let rounds = options.rounds(3);
    let extension = install_the_peer();
    let samples = interleave(
        [(Contender::Ours, rounds), (Contender::Subagents, rounds)],
        |contender| {
            let project = Project::new().with_default_sandbox();
            let ids: Vec<_> = (0..jobs).map(|number| format!("j{number}")).collect();
            for id in &ids {
                let replies = [write(&format!("out/{id}.txt"), id), done()];
                project
                    .provider
                    .by_turn(id, replies.map(|reply| reply.after(REPLY_SECONDS)).into());
            }
            let command = match contender {
                Contender::Ours => ours(&project, &ids, width),
                Contender::Subagents => subagents(&project, &ids, width, &extension),
            };
            let sample = watch(command, &project);
            assert_eq!(project.dir.join("out").read_dir().unwrap().count(), jobs);
            sample
        },
    );
    let [seconds, peers_seconds] = samples.each_ref().map(|rounds| median(rounds, |it| it.seconds));
    let [memory, peers_memory] = samples.each_ref().map(|rounds| median(rounds, |it| it.peak_mebibytes));
    vec![
        Line {
            measure: format!("{jobs} two-turn jobs, {width} at once, {REPLY_SECONDS} s a reply"),
            ours: format!(
                "**{:.2}** of the peer: {seconds:.1} s (n={rounds})",
                seconds / peers_seconds
            ),
            peers: vec![format!("{PEER}: {peers_seconds:.1} s")],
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

fn watch(mut command: Command, project: &Project) -> Sample {
    let start = Instant::now();
    command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null());
    let mut child = command.spawn().unwrap();
    let mut peak_mebibytes = 0.0;
    let mut last_read = start;
    while child.try_wait().unwrap().is_none() {
        if last_read.elapsed() >= BETWEEN_READINGS {
            peak_mebibytes = memory_of_all_processes(project).max(peak_mebibytes);
            last_read = Instant::now();
        }
        std::thread::sleep(Duration::from_millis(10));
    }
    Sample {
        seconds: start.elapsed().as_secs_f64(),
        peak_mebibytes,
    }
}

/// The PSS of the processes that have the project's home folder in their environment.
fn memory_of_all_processes(project: &Project) -> f64 {
    let mark = format!("TEST_HOME={}\0", project.home.display());
    let mut sum = 0.0;
    for process in fs::read_dir("/proc").unwrap().flatten() {
        let environment = fs::read(process.path().join("environ")).unwrap_or_default();
        if String::from_utf8_lossy(&environment).contains(&mark) {
            let file = process.path().join("smaps_rollup");
            sum += meter::mebibytes(&file.to_string_lossy(), "Pss").unwrap_or(0.0);
        }
    }
    sum
}
