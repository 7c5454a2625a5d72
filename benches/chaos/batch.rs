//! Makes up a batch that has a little of everything that a crash could damage.

use std::path::PathBuf;

use fastrand::Rng;
use serde_json::{Value, json};

use crate::{
    delivery,
    leftovers::{BACKGROUND, HOLD},
    model::{Model, Work},
    support::{Project, Reply, cue, done, http_error, rate_limited, report, report_of},
};

pub(crate) const JOBS: usize = 6;
pub(crate) const CONCURRENCY: usize = 3;
pub(crate) const BRANCH: &str = "landed";
/// The parts that jobs play in an elaborate batch.
const FINDER: &str = "j1";
const ESCALATED: &str = "j2";
const RACED: &str = "j3";
const FOUND: &str = "j6";

#[derive(Clone, Copy, Debug)]
pub(crate) struct Shape {
    pub queue: bool,
    pub budget: bool,
    pub throttle: bool,
    /// Every job is reviewed, one escalates, one finds another, and one has two tries.
    pub elaborate: bool,
}

impl Shape {
    /// Any sixty batches in a row have every combination.
    pub(crate) fn of(number: usize) -> Self {
        Self {
            queue: number % 3 == 2,
            budget: number % 2 == 1,
            throttle: matches!(number % 4, 1 | 2),
            elaborate: number % 5 < 3,
        }
    }

    /// How many pi sessions may work on the job.
    pub(crate) fn sessions_of(self, id: &str) -> usize {
        1 + usize::from(self.elaborate && (id == ESCALATED || id == RACED))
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
        let project = Project::new();
        let model = Model::default();
        let ids: Vec<_> = (1..=JOBS).map(|number| format!("j{number}")).collect();
        let mut keys = json!({"concurrency": CONCURRENCY, "throttle": {"enabled": shape.throttle}});
        let mut jobs = Vec::new();
        model.script_single_calls(&project.provider, &ids);
        for (position, id) in ids.iter().enumerate() {
            model.script(&project.provider, id, work(id, shape, random));
            if shape.elaborate && id == FOUND {
                keys["matrix"] = json!({"from": FINDER});
                keys["promptTemplate"] = json!(cue("{{id}}"));
                keys["acceptanceTemplate"] = acceptance("{{id}}", FINDER, shape);
                keys["worker"] = json!({"escalate": ["scripted/strong"]});
                continue;
            }
            let after = (position >= CONCURRENCY && random.bool()).then(|| &ids[random.usize(..position)]);
            let acceptance = acceptance(id, after.unwrap_or(id), shape);
            let mut job = json!({"id": id, "prompt": cue(id), "after": after.as_slice(), "acceptance": acceptance});
            if id == RACED {
                job["bestOf"] = json!(shape.sessions_of(id));
            }
            jobs.push(job);
        }
        if shape.queue {
            keys["queue"] = json!({"branch": BRANCH, "checks": [format!("{BACKGROUND} >/dev/null 2>&1 & sleep 0.2")]});
            keys["recovery"] = json!({"onCrash": "continue"});
            keys["manager"] = json!({"enabled": false});
        }
        let plan = project.plan(jobs, keys);
        let head = project.git(&["rev-parse", "HEAD"]);
        Self {
            shape,
            project,
            model,
            plan,
            ids,
            head,
        }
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

/// It passes only where the work of the job `after` is there too.
fn acceptance(id: &str, after: &str, shape: Shape) -> Value {
    let own = output(id);
    let other = output(after);
    let check = format!("{BACKGROUND} >/dev/null 2>&1 & sleep 0.2; test -s {other} && ! grep -q wrong {own}");
    let mut acceptance = json!({"requiredPaths": [own], "commands": [check]});
    if shape.elaborate {
        acceptance["review"] = json!({"criteria": "The file is there.", "model": "scripted/reviewer"});
    }
    acceptance
}

fn work(id: &str, shape: Shape, random: &mut Rng) -> Work {
    let plays = |part| shape.elaborate && id == part;
    let content = if plays(ESCALATED) {
        format!("$(test $model = strong && echo {id} || echo wrong)")
    } else {
        id.into()
    };
    let folder = delivery::parts(id);
    let parts = format!(
        "mkdir -p {folder}; for n in $(seq {}); do echo $n >{folder}/$n; done;",
        delivery::PARTS
    );
    let parts = if shape.queue { "" } else { &parts };
    let commands = [
        format!("{BACKGROUND} >/dev/null 2>&1 &"),
        format!("setsid {BACKGROUND} >/dev/null 2>&1 &"),
        format!("mkdir -p out; echo {content} >{}; {parts}", output(id)),
    ];
    let mut steps = Vec::from(commands.map(|command| {
        format!(
            r#"{command} sleep 0.{}; while test -e "$TEST_HOME/{HOLD}"; do sleep 0.05; done"#,
            random.u8(1..=4)
        )
    }));
    random.shuffle(&mut steps);
    let errors = [
        http_error(503, "Service unavailable"),
        rate_limited(),
        Reply { cut: true, ..done() },
    ];
    Work {
        error: random
            .choice(errors)
            .filter(|_| random.u8(..3) == 0)
            .map(|error| (random.usize(..=steps.len()), error)),
        ending: if plays(FINDER) {
            report_of(json!({"rows": [{"id": FOUND}]}))
        } else if random.bool() {
            report("completed", "The file is written.")
        } else {
            done()
        },
        call_seconds: 0.2 * random.f64(),
        steps,
    }
}
