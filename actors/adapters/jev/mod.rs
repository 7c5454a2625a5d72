//! Jev, a hosted classifier that answers yes/no questions about a watch's evidence, which its API calls the `state`.
//! It is asked directly, or through pi's registry of models.

mod consent;
mod direct;
mod through_pi;
mod wire;

use std::time::Duration;

pub use consent::{Consent, consent, store_consent};
use serde_json::{Map, Value};
use wire::{Answers, variable};

use super::{artifacts::StateDir, process::Launcher};

const TIMEOUT: Duration = Duration::from_secs(15);

/// A way to ask Jev, for which credentials have been found.
pub enum Classifier {
    Direct(direct::Direct),
    ThroughPi(through_pi::ThroughPi),
}

impl Classifier {
    /// Finds credentials, and sends nothing yet. The error says why there is no classifier.
    pub async fn find(launcher: &Launcher, pi: &[String], state: &StateDir) -> Result<Self, String> {
        let time_limit = match variable(&launcher.env, "JEV_TIMEOUT_MS") {
            Some(ms) => Duration::from_millis(
                ms.parse::<u32>()
                    .map_err(|_| format!("JEV_TIMEOUT_MS is `{ms}`, not a number"))?
                    .into(),
            ),
            None => TIMEOUT,
        };
        match variable(&launcher.env, "JEV_API_KEY") {
            Some(key) => Ok(Self::Direct(direct::Direct {
                key,
                base: variable(&launcher.env, "JEV_BASE_URL"),
                time_limit,
            })),
            None => through_pi::ThroughPi::start(launcher, pi, state, time_limit)
                .await
                .map(Self::ThroughPi),
        }
    }

    /// Asks the questions about `state`. Each question has `instructions` and `criteria`.
    pub async fn ask(self, state: Value, questions: Map<String, Value>) -> Result<Answers, String> {
        let asked: Vec<_> = questions.keys().cloned().collect();
        let (model, answers) = match self {
            Self::Direct(direct) => {
                // Not in the blocking pool, which a runtime waits for when it ends.
                let (answer, answered) = tokio::sync::oneshot::channel();
                std::thread::spawn(move || answer.send(direct.ask(&state, questions)));
                answered.await.map_err(|_| "the request to Jev was lost")??
            }
            Self::ThroughPi(pi) => pi.ask(&state, questions).await?,
        };
        for id in &asked {
            if !answers.get(id).is_some_and(|yes| (0.0..=1.0).contains(yes)) {
                return Err(format!("{model} gave no probability for `{id}`"));
            }
        }
        Ok((model, answers))
    }
}
