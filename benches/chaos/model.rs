//! A scripted model that goes by its transcript as a real one would, and keeps the provider's own books.

use std::{
    sync::{Arc, Mutex},
    time::Instant,
};

use crate::support::{Call, Provider, Reply, bash, cue, done, verdict};

pub(crate) const TOKENS_PER_CALL: usize = 100;
/// The commands of a pi session end in this and its number, so that its later calls can be told from those of another try.
const SESSION: &str = "#session-";

pub(crate) struct Work {
    /// Shell commands, which find the model's name in `$model`. One that was cut short is run again.
    pub steps: Vec<String>,
    pub ending: Reply,
    /// Sent once, after so many steps.
    pub error: Option<(usize, Reply)>,
    pub call_seconds: f64,
}

#[derive(Clone)]
pub(crate) struct Served {
    pub job: String,
    /// The same for the calls of one pi session.
    pub session: usize,
    /// Whether the transcript holds an earlier answer.
    pub is_under_way: bool,
    pub steps_done: usize,
    pub paid: bool,
    pub answered_at: Instant,
}

#[derive(Default)]
pub(crate) struct Model {
    served: Arc<Mutex<Vec<Served>>>,
}

impl Model {
    pub(crate) fn script(&self, provider: &Provider, job: &str, mut work: Work) {
        let served = Arc::clone(&self.served);
        provider.script(job, move |call| {
            let steps_done = (0..work.steps.len())
                .take_while(|step| has_result(call, &receipt(*step)))
                .count();
            let error = work
                .error
                .take_if(|(after, _)| *after == steps_done)
                .map(|(_, error)| error);
            let paid = error.is_none();
            let mut served = served.lock().unwrap();
            let earlier = session_of(call);
            let session = earlier.unwrap_or(served.len());
            let reply = error.unwrap_or_else(|| {
                let model = call.model();
                let receipt = receipt(steps_done);
                let run = |step| bash(&format!("model={model}; {step}; echo {receipt} {SESSION}{session}"));
                work.steps
                    .get(steps_done)
                    .map_or_else(|| work.ending.clone(), run)
                    .after(work.call_seconds)
            });
            let job = call.script.clone();
            let answered_at = call.at + reply.delay;
            served.push(Served {
                job,
                session,
                is_under_way: earlier.is_some(),
                steps_done,
                paid,
                answered_at,
            });
            reply
        });
    }

    /// The reviewer approves, and a probe is answered.
    pub(crate) fn script_single_calls(&self, provider: &Provider, jobs: &[String]) {
        for (script, reply) in [("reviewer", verdict("approve", &[]).after(0.2)), ("", done())] {
            let served = Arc::clone(&self.served);
            let jobs = jobs.to_vec();
            provider.script(script, move |call| {
                let job = jobs
                    .iter()
                    .find(|job| call.transcript().contains(&cue(job)))
                    .map(|job| review_of(job));
                let mut served = served.lock().unwrap();
                let answered_at = call.at + reply.delay;
                let job = job.unwrap_or_default();
                let session = served.len();
                served.push(Served {
                    job,
                    session,
                    is_under_way: false,
                    steps_done: 0,
                    paid: true,
                    answered_at,
                });
                reply.clone()
            });
        }
    }

    /// Every call so far, oldest first.
    pub(crate) fn served(&self) -> Vec<Served> {
        self.served.lock().unwrap().clone()
    }

    pub(crate) fn calls_by(&self, job: &str) -> Vec<Served> {
        self.served().into_iter().filter(|call| call.job == job).collect()
    }
}

/// What the reviewer's calls about a job are booked under.
pub(crate) fn review_of(job: &str) -> String {
    format!("review of {job}")
}

fn session_of(call: &Call) -> Option<usize> {
    call.transcript()
        .split_once(SESSION)?
        .1
        .split(|letter: char| !letter.is_ascii_digit())
        .next()?
        .parse()
        .ok()
}

fn receipt(step: usize) -> String {
    format!("step-{step}-done")
}

fn has_result(call: &Call, text: &str) -> bool {
    let messages = call.body["messages"].as_array().unwrap();
    messages
        .iter()
        .any(|message| message["role"] == "tool" && message["content"].to_string().contains(text))
}
