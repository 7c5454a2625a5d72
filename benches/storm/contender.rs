//! The runners. Each drives the real pi, and all are judged alike.

use std::{
    fmt,
    time::{Duration, Instant},
};

use serde_json::json;

use crate::{
    storm::{CAPACITY, Storm, output},
    support::{Project, cue},
};

const PEER_TRIES: usize = 10;
/// pi's exit code says nothing, so a peer's job passes when it has left its file and its last words.
const PEER_JOB: &str = r#"said=$(pi --print --no-approve --model scripted/worker "$2" </dev/null)
test -n "$said" && test -s "out/$1.txt"
"#;

/// The peers are told the provider's capacity, and pi-actors is not.
#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub(crate) enum Contender {
    PiActors,
    Xargs,
    Parallel,
}

impl fmt::Display for Contender {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::PiActors => write!(out, "pi-actors"),
            Self::Xargs => write!(out, "`xargs -P{CAPACITY}`"),
            Self::Parallel => write!(out, "`parallel -j{CAPACITY} --retries {PEER_TRIES}`"),
        }
    }
}

impl Contender {
    /// Returns how long it took, and how many jobs succeeded.
    pub(crate) fn run(self, project: &Project, storm: &Storm) -> (Duration, usize) {
        let peer = |words: String| {
            project.file("job.sh", PEER_JOB);
            project.file(
                "jobs.txt",
                String::from_iter(storm.jobs.iter().map(|id| format!("{id}\n{}\n", cue(id)))),
            );
            let mut command = project.program("sh");
            command.args(["-c", &format!("exec {words} sh ../job.sh <../jobs.txt")]);
            command
        };
        let mut command = match self {
            Self::PiActors => {
                let job =
                    |id: &String| json!({"id": id, "prompt": cue(id), "acceptance": {"requiredPaths": [output(id)]}});
                let keys = json!({"concurrency": storm.jobs.len(), "throttle": {"enabled": true}});
                project.command(&["run", &project.plan(Vec::from_iter(storm.jobs.iter().map(job)), keys)])
            }
            Self::Xargs => peer(format!("xargs -n2 -P{CAPACITY}")),
            Self::Parallel => peer(format!("parallel -N2 -j{CAPACITY} --retries {PEER_TRIES}")),
        };
        let start = Instant::now();
        // The poisoned job makes each of them exit with a failure.
        let ran = command.output().unwrap();
        let took = start.elapsed();
        assert!(
            !project.provider.calls().is_empty(),
            "{self} never reached the provider: {ran:?}"
        );
        let status = (self == Self::PiActors).then(|| project.status());
        let is_accepted = |id| {
            status
                .as_ref()
                .is_none_or(|status| crate::support::job(status, id)["status"] == "success")
        };
        let is_done = |id| project.dir.join(output(id)).is_file() && storm.has_signed_off(id) && is_accepted(id);
        (took, storm.jobs.iter().filter(|id| is_done(id.as_str())).count())
    }
}
