//! One set of jobs on the real pi, run by any of the runners and judged alike.

use std::{collections::HashSet, fmt, time::Instant};

use serde_json::json;

use crate::{
    meter,
    rounds::median,
    support::{Project, Reply, bash, cue, done, write},
};

/// A peer's job. pi's exit code says nothing, so it passes when it has left its file and its last words.
const PEER_JOB: &str = r#"said=$(pi --print --no-approve --model scripted/worker "$2" </dev/null)
test -n "$said" && test -s "out/$1.txt"
"#;

#[derive(Clone, Copy)]
pub(crate) struct Workload {
    pub jobs: usize,
    /// The last two write the job's file and sign off. Each one before them runs a tool for a second.
    pub turns: usize,
    pub call_seconds: f64,
    /// How many calls the provider admits at once.
    pub capacity: Option<usize>,
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Runner {
    /// Every job at once, with the throttle on and told no limit.
    Throttled,
    /// So many jobs at once, with the throttle off.
    Plain(usize),
    /// The same, in a project that has just run a batch and so needs no preflight.
    Again(usize),
    /// As `Plain`, under Landlock, where trees are copies and each job starts a new pi.
    WithoutMounts(usize),
    Xargs(usize),
    Parallel {
        slots: usize,
        tries: usize,
    },
}

impl fmt::Display for Runner {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Throttled | Self::Plain(_) | Self::Again(_) | Self::WithoutMounts(_) => write!(out, "pi-actors"),
            Self::Xargs(slots) => write!(out, "`xargs -P{slots}`"),
            Self::Parallel { slots, tries } => write!(out, "`parallel -j{slots} --retries {tries}`"),
        }
    }
}

#[derive(Debug)]
pub(crate) struct Outcome {
    pub seconds: f64,
    pub lost: usize,
    pub paid_twice: usize,
    /// Of all the requests that the provider got.
    pub percent_rejected: f64,
}

impl Outcome {
    /// Medians, except that one bad round is enough for a loss to count.
    pub(crate) fn over(rounds: &[Self]) -> Self {
        Self {
            seconds: median(rounds, |round| round.seconds),
            lost: rounds.iter().map(|round| round.lost).max().unwrap(),
            paid_twice: rounds.iter().map(|round| round.paid_twice).max().unwrap(),
            percent_rejected: median(rounds, |round| round.percent_rejected),
        }
    }
}

/// The first pi fills caches, which no contender should pay for.
pub(crate) fn warm_up() {
    let outcome = Workload {
        jobs: 1,
        turns: 2,
        call_seconds: 0.0,
        capacity: None,
    }
    .run(Runner::Plain(1));
    assert_eq!(outcome.lost, 0, "a single job fails, so there is nothing to measure");
}

impl Workload {
    pub(crate) fn run(self, runner: Runner) -> Outcome {
        let mut project = Project::new().with_default_sandbox();
        let ids: Vec<_> = (1..=self.jobs).map(|number| format!("j{number}")).collect();
        for id in ids.iter() {
            project.provider.by_turn(id, self.replies(id));
        }
        project.provider.set_capacity(self.capacity);
        let seconds = match runner {
            Runner::Throttled => supervise(&project, &ids, self.jobs, true),
            Runner::Plain(slots) => supervise(&project, &ids, slots, false),
            Runner::WithoutMounts(slots) => {
                project
                    .env
                    .insert("PI_ACTORS__SANDBOX__MECHANISM".into(), "landlock".into());
                supervise(&project, &ids, slots, false)
            }
            Runner::Again(slots) => {
                supervise(&project, &ids[..1], 1, false);
                std::fs::remove_file(project.dir.join(output(&ids[0]))).unwrap();
                project.provider.forget_calls();
                supervise(&project, &ids, slots, false)
            }
            Runner::Xargs(slots) => hand_to_peer(&project, &ids, &format!("xargs -n2 -P{slots}")),
            Runner::Parallel { slots, tries } => {
                hand_to_peer(&project, &ids, &format!("parallel -N2 -j{slots} --retries {tries}"))
            }
        };

        let calls = project.provider.calls();
        let paid: Vec<_> = calls
            .iter()
            .filter(|call| call.status == 200)
            .map(|call| (call.script.as_str(), call.turn()))
            .collect();
        let distinct: HashSet<_> = paid.iter().copied().collect();
        let finished = |id| project.dir.join(output(id)).is_file() && distinct.contains(&(id, self.turns - 1));
        assert!(!paid.is_empty(), "{runner} never reached the provider");
        Outcome {
            seconds,
            lost: ids.iter().filter(|id| !finished(id.as_str())).count(),
            paid_twice: paid.len() - distinct.len(),
            percent_rejected: 100.0 * (calls.len() - paid.len()) as f64 / calls.len() as f64,
        }
    }

    fn replies(self, id: &str) -> Vec<Reply> {
        // The commands differ, or they would be a loop.
        let tools = (2..self.turns).map(|step| bash(&format!("sleep 1; echo {step}")));
        tools
            .chain([write(&output(id), id), done()])
            .map(|reply| reply.after(self.call_seconds))
            .collect()
    }
}

/// A `worker.command` that stands in for pi, and does each job by running this shell command.
pub(crate) fn stand_in(command: &str) -> [&str; 3] {
    [
        "sh",
        concat!(env!("CARGO_MANIFEST_DIR"), "/benches/fleet/worker.sh"),
        command,
    ]
}

fn output(id: &str) -> String {
    format!("out/{id}.txt")
}

fn supervise(project: &Project, ids: &[String], concurrency: usize, throttle: bool) -> f64 {
    let job = |id: &String| json!({"id": id, "prompt": cue(id), "acceptance": {"requiredPaths": [output(id)]}});
    let keys = json!({"concurrency": concurrency, "throttle": {"enabled": throttle}});
    meter::run_plan(project, &project.plan(Vec::from_iter(ids.iter().map(job)), keys)).seconds
}

fn hand_to_peer(project: &Project, ids: &[String], peer: &str) -> f64 {
    project.file("job.sh", PEER_JOB);
    project.file(
        "jobs.txt",
        String::from_iter(ids.iter().map(|id| format!("{id}\n{}\n", cue(id)))),
    );
    let start = Instant::now();
    // It fails if it lost a job, and those are counted afterwards.
    project
        .program("sh")
        .args(["-c", &format!("exec {peer} sh ../job.sh <../jobs.txt")])
        .output()
        .unwrap();
    start.elapsed().as_secs_f64()
}
