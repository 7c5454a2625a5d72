//! One semantic review: consent, then the budget, then redaction, and only then the request.

use jiff::Timestamp;
use serde_json::json;

use super::registry::Registry;
use crate::{
    adapters::{
        blocking,
        jev::{self, Classifier},
        process::Launcher,
        prompts::Prompt,
    },
    model::{
        SemanticReview, WatchRecord,
        redact::redact_with_environment,
        text::{head, tail},
        watch_semantic::{WINDOW, over_budget},
    },
};

/// Asks the classifier about a watch's evidence. A refusal or a failure is part of the review that it returns.
/// `asker` has the settings of whoever registered the watch, and is `None` if they are gone.
pub(super) async fn review(watch: &WatchRecord, evidence: &str, asker: Option<(Registry, Launcher)>) -> SemanticReview {
    let asked = async {
        let (Registry { store, settings, .. }, launcher) =
            asker.ok_or("the environment of whoever registered the watch is gone; refresh it")?;
        if !jev::consent(&settings.environment).given {
            return Err("there is no consent; `pi-actors watch consent on` gives it".to_owned());
        }
        let prompts = settings.prompts().map_err(|error| error.message)?;
        let questions = serde_json::from_str(&prompts.fill(Prompt::WatchQuestions, &[]))
            .map_err(|cause| format!("watch-questions.json: {cause}"))?;
        let classifier = Classifier::find(&launcher, &settings.config.worker.command, store.dir()).await?;
        let key = watch.status.key.clone();
        let refusal = blocking(move || store.spend_review(&key, Timestamp::now(), over_budget)).await;
        if let Some(refusal) = refusal.map_err(|error| error.message)? {
            return Err(refusal);
        }
        let clean = |text: &str| redact_with_environment(text, &settings.environment);
        let objective = head(&clean(watch.status.objective.as_deref().unwrap_or_default()), 1000);
        // Each cut adds an ellipsis of three bytes.
        let state = json!({"evidence": tail(&clean(evidence), WINDOW - objective.len() - 3), "objective": objective});

        classifier.ask(state, questions).await
    };
    let answered = asked.await;
    SemanticReview::new(answered, Timestamp::now())
}
