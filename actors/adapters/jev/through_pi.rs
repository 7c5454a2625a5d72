//! Jev through pi's classifier registry, with the credentials that pi has.

use std::time::Duration;

use serde_json::{Map, Value, json};
use tokio::{sync::mpsc, time::timeout};

use super::wire::{Answers, probabilities, variable, with_type};
use crate::{
    artifacts::StateDir,
    pi::{self, Ask, Command, Invocation, Logs, Output, Record, Reply, Session},
    process::Launcher,
};

const EXTENSION: &str = include_str!("../../../extension/classify.ts");
const STARTUP: Duration = Duration::from_secs(60);
/// pi's names for the providers that serve Jev, the preferred one first.
const PROVIDERS: [&str; 5] = [
    "typesafe",
    "openrouter",
    "opencode",
    "cloudflare-workers-ai",
    "vercel-ai-gateway",
];

/// A pi that has listed its classifiers, and waits to be told what to ask.
pub struct ThroughPi {
    session: Session,
    outputs: mpsc::Receiver<Output>,
    /// The id of the extension's request, whose reply carries the questions.
    request: String,
    /// The classifier to ask, as `provider/model`.
    model: String,
    time_limit: Duration,
}

impl ThroughPi {
    pub(super) async fn start(
        launcher: &Launcher,
        command: &[String],
        state: &StateDir,
        time_limit: Duration,
    ) -> Result<Self, String> {
        let extension = pi::unpack_extension(&state.0, "classify", EXTENSION).map_err(|error| error.message)?;
        let invocation = Invocation {
            command: command.to_vec(),
            extensions: vec![extension.into()],
            is_bare: true,
            ..Invocation::default()
        };
        let (session, mut outputs) = Session::start(launcher, &invocation, Logs::default())
            .await
            .map_err(|cause| format!("JEV_API_KEY is not set, and pi did not start: {cause}"))?;
        session.send(&Command::Extension("pi-actors-classify"));
        let (request, offer) = next_request(&mut outputs, STARTUP).await?;
        let usable: Vec<String> = serde_json::from_value(offer).unwrap_or_default();
        let model = choose(&usable, variable(&launcher.env, "PI_WATCHER_JEV_MODEL"))?;
        Ok(Self {
            session,
            outputs,
            request,
            model,
            time_limit,
        })
    }

    pub(super) async fn ask(mut self, state: &Value, questions: Map<String, Value>) -> Result<Answers, String> {
        let order = json!({"model": self.model, "state": state, "questions": with_type(questions, "bool")});
        self.session
            .send(&Command::Reply(self.request, Reply::Go(order.to_string())));
        let (_, result) = next_request(&mut self.outputs, self.time_limit).await?;
        if result["stopReason"] != "stop" {
            return Err(format!(
                "{} failed: {}",
                self.model,
                result["errorMessage"].as_str().unwrap_or("it gave no reason")
            ));
        }
        let model = match (result["provider"].as_str(), result["model"].as_str()) {
            (Some(provider), Some(model)) => format!("{provider}/{model}"),
            _ => self.model,
        };
        Ok((model, probabilities(&result["answers"], "probability")))
    }
}

/// Waits for the classifier extension's next request. Returns its id and its content.
async fn next_request(outputs: &mut mpsc::Receiver<Output>, time_limit: Duration) -> Result<(String, Value), String> {
    let word = async {
        loop {
            match outputs.recv().await {
                Some(Output::Record(Record::Ask {
                    id,
                    ask: Ask::Classifier { word },
                })) => return Ok((id, word)),
                Some(Output::Record(Record::ExtensionError(why) | Record::Response { result: Err(why), .. })) => {
                    return Err(why);
                }
                Some(Output::Exited(exit)) => return Err(format!("pi ended ({}): {}", exit.status, exit.stderr_tail)),
                None => return Err("pi ended".into()),
                Some(_) => {}
            }
        }
    };
    timeout(time_limit, word)
        .await
        .map_err(|_| format!("pi's classifier did not answer within {time_limit:?}"))?
}

/// Chooses the classifier to ask: the `forced` one, or else Jev at the preferred provider. `usable` has
/// `provider/model` for each classifier with credentials.
fn choose(usable: &[String], forced: Option<String>) -> Result<String, String> {
    let rank = |name: &String| {
        let (provider, model) = name.split_once('/')?;
        if !model.contains("jev") {
            return None;
        }
        PROVIDERS.iter().position(|known| *known == provider)
    };
    let found = match &forced {
        Some(forced) => usable
            .iter()
            .find(|name| *name == forced || name.ends_with(&format!("/{forced}"))),
        None => usable
            .iter()
            .filter(|name| rank(name).is_some())
            .min_by_key(|name| rank(name)),
    };
    found.cloned().ok_or_else(|| match forced {
        Some(forced) => format!("pi has no credentials for `{forced}`, which PI_WATCHER_JEV_MODEL names"),
        None => "there are no credentials: set JEV_API_KEY, or log pi in to a provider that serves Jev".into(),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_preferred_provider_is_chosen_unless_a_model_is_forced() {
        let usable = [
            "vercel-ai-gateway/typesafe-ai/jev",
            "typesafe/other",
            "openrouter/typesafe/jev-1",
        ]
        .map(String::from);
        assert_eq!(choose(&usable, None).unwrap(), usable[2]);
        assert_eq!(choose(&usable, Some("typesafe/other".into())).unwrap(), usable[1]);
        assert!(
            choose(&usable, Some("opencode/jev".into()))
                .unwrap_err()
                .contains("opencode/jev")
        );
        assert!(choose(&usable[1..2], None).unwrap_err().contains("JEV_API_KEY"));
    }
}
