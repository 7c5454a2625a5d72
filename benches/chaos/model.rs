//! A scripted model that goes by its transcript as a real one would, and keeps the provider's own books.

use std::{
    sync::{Arc, Mutex},
    time::Instant,
};

use crate::support::{Call, Provider, Reply, bash};

pub(crate) const TOKENS_PER_CALL: usize = 100;

pub(crate) struct Work {
    /// Shell commands. One that was cut short is run again.
    pub steps: Vec<String>,
    pub ending: Reply,
    /// Sent once, after so many steps. One is all that the default `retry.maxAttempts` forgives, so a job is lost
    /// if an interruption spends a retry as well.
    pub error: Option<(usize, Reply)>,
    pub call_seconds: f64,
}

#[derive(Clone)]
pub(crate) struct Served {
    pub job: String,
    /// The assistant turns in the request's transcript.
    pub turns: usize,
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
            let steps_done = (0..work.steps.len()).take_while(|step| has_result(call, &receipt(*step))).count();
            let error = work.error.take_if(|(after, _)| *after == steps_done).map(|(_, error)| error);
            let paid = error.is_none();
            let reply = error.unwrap_or_else(|| {
                let step =
                    work.steps.get(steps_done).map(|step| bash(&format!("{step}; echo {}", receipt(steps_done))));
                step.unwrap_or_else(|| work.ending.clone()).after(work.call_seconds)
            });
            let (job, answered_at) = (call.script.clone(), call.at + reply.delay);
            served.lock().unwrap().push(Served { job, turns: call.turn(), steps_done, paid, answered_at });
            reply
        });
    }

    /// Every call so far, oldest first.
    pub(crate) fn served(&self) -> Vec<Served> {
        self.served.lock().unwrap().clone()
    }

    pub(crate) fn calls_by(&self, job: &str) -> Vec<Served> {
        self.served().into_iter().filter(|call| call.job == job).collect()
    }
}

fn receipt(step: usize) -> String {
    format!("step-{step}-done")
}

fn has_result(call: &Call, text: &str) -> bool {
    let messages = call.body["messages"].as_array().unwrap();
    messages.iter().any(|message| message["role"] == "tool" && message["content"].to_string().contains(text))
}
