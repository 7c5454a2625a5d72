//! Makes up a batch that has a little of everything that a crash could damage.

use std::path::PathBuf;

use fastrand::Rng;
use serde_json::json;

use crate::{
    leftovers::{BACKGROUND, HOLD},
    model::{Model, Work},
    support::{Project, Reply, cue, done, http_error, rate_limited, report},
};

pub(crate) const JOBS: usize = 6;
pub(crate) const CONCURRENCY: usize = 3;
pub(crate) const BRANCH: &str = "landed";

#[derive(Clone, Copy, Debug)]
pub(crate) struct Shape {
    pub queue: bool,
    pub budget: bool,
    pub throttle: bool,
}

impl Shape {
    /// Any twelve batches in a row have every combination.
    pub(crate) fn of(number: usize) -> Self {
        Self { queue: number % 3 == 2, budget: number % 2 == 1, throttle: matches!(number % 4, 1 | 2) }
    }
}

pub(crate) struct Batch {
    pub shape: Shape,
    pub project: Project,
    pub model: Model,
    pub plan: String,
    pub ids: Vec<String>,
    /// The checkout's commit.
    pub head: String,
}

impl Batch {
    pub(crate) fn new(shape: Shape, random: &mut Rng) -> Self {
        let (project, model) = (Project::new(), Model::default());
        let ids: Vec<_> = (1..=JOBS).map(|number| format!("j{number}")).collect();
        let mut jobs = Vec::new();
        for (position, id) in ids.iter().enumerate() {
            model.script(&project.provider, id, work(id, random));
            let after = (position >= CONCURRENCY && random.bool()).then(|| &ids[random.usize(..position)]);
            let check = format!("{BACKGROUND} >/dev/null 2>&1 & sleep 0.2; test -s {}", output(after.unwrap_or(id)));
            let acceptance = json!({"requiredPaths": [output(id)], "commands": [check]});
            jobs.push(json!({"id": id, "prompt": cue(id), "after": after.as_slice(), "acceptance": acceptance}));
        }
        let mut keys = json!({"concurrency": CONCURRENCY, "throttle": {"enabled": shape.throttle}});
        if shape.queue {
            keys["queue"] = json!({"branch": BRANCH, "checks": [format!("{BACKGROUND} >/dev/null 2>&1 & sleep 0.2")]});
            keys["recovery"] = json!({"onCrash": "continue"});
            keys["manager"] = json!({"enabled": false});
        }
        let (plan, head) = (project.plan(jobs, keys), project.git(&["rev-parse", "HEAD"]));
        Self { shape, project, model, plan, ids, head }
    }

    /// While this file is there, no tool ends by itself.
    pub(crate) fn hold(&self) -> PathBuf {
        self.project.home.join(HOLD)
    }
}

/// The file that a job must leave.
pub(crate) fn output(id: &str) -> String {
    format!("out/{id}.txt")
}

fn work(id: &str, random: &mut Rng) -> Work {
    let commands = [
        format!("{BACKGROUND} >/dev/null 2>&1 &"),
        format!("setsid {BACKGROUND} >/dev/null 2>&1 &"),
        format!("mkdir -p out; echo {id} >{};", output(id)),
    ];
    let mut steps = Vec::from(commands.map(|command| {
        format!(r#"{command} sleep 0.{}; while test -e "$TEST_HOME/{HOLD}"; do sleep 0.05; done"#, random.u8(1..=4))
    }));
    random.shuffle(&mut steps);
    let errors = [http_error(503, "Service unavailable"), rate_limited(), Reply { cut: true, ..done() }];
    Work {
        error: random.choice(errors).filter(|_| random.u8(..3) == 0).map(|error| (random.usize(..=steps.len()), error)),
        ending: if random.bool() { report("completed", "The file is written.") } else { done() },
        call_seconds: 0.2 * random.f64(),
        steps,
    }
}
