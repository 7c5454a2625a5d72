//! Asks a real pi which model it would use, so that a broken set-up is one message and not many failed jobs.

use std::{io, time::Duration};

use serde_json::Value;
use tokio_util::sync::CancellationToken;

use super::{
    Command, DialogAnswer, Exit, Invocation, Logs, OLDEST_NODE, Output, PI_VERSION, Record, Reply, Session,
    login::LoginLocks,
};
use crate::{
    model::{
        ErrorCode, PinnedModel, Result, Span,
        text::{did_you_mean, some_of, tail, version},
    },
    process::{self, Launcher},
    sandbox,
};

/// The command of `extension/worker.ts` that has pi ask llama.cpp for its models.
const LIST_LLAMA_MODELS: &str = "pi-actors-list-llama-models";

/// Starts pi, and returns the model that it would use. The error says what the user must mend.
pub async fn preflight(launcher: &Launcher, invocation: &Invocation, limit: Span) -> Result<PinnedModel> {
    let is_llama = invocation
        .model
        .as_ref()
        .is_some_and(|model| model.starts_with("llama.cpp/"));
    match ask_for_the_model(launcher, invocation, limit).await {
        // pi starts with the list of llama.cpp's models that it last saved, which may be old or missing.
        Err(_) if is_llama => {
            if let Ok(Some(cause)) = tokio::time::timeout(limit.0, list_llama_models(launcher, invocation)).await {
                return Err(ErrorCode::Preflight.because(format!(
                    "pi could not list the models of llama.cpp ({cause}); check that its server runs, and LLAMA_BASE_URL"
                )));
            }
            ask_for_the_model(launcher, invocation, limit).await
        }
        answer => answer,
    }
}

/// Ends what a preflight has left running.
///
/// Its pi has been told to stop, and may be refreshing a login, as it does to update its list of models. The sweep
/// waits for that, since pi takes a second SIGTERM as an order to exit without saving the new token.
pub async fn sweep_after_preflight(launcher: &Launcher) {
    launcher
        .grace
        .force_stop
        .run_until_cancelled(LoginLocks::of(launcher).released())
        .await;
    process::sweep(vec![launcher.tag.clone()], &launcher.grace).await;
}

/// Has pi ask the llama.cpp server for its models, and save them. Returns pi's error, if the server did not answer.
async fn list_llama_models(launcher: &Launcher, invocation: &Invocation) -> Option<String> {
    let without_a_model = Invocation {
        model: None,
        ..invocation.clone()
    };
    let (session, mut outputs) = Session::start(launcher, &without_a_model, Logs::default()).await.ok()?;
    // Where the command is missing, pi would send its name to a model as a prompt.
    session.send(&Command::GetCommands);
    while let Some(output) = outputs.recv().await {
        match output {
            Output::Record(Record::Response {
                command,
                result: Ok(answer),
            }) if command == "get_commands" => {
                let commands = answer["commands"].as_array()?;
                if !commands.iter().any(|command| command["name"] == LIST_LLAMA_MODELS) {
                    return None;
                }
                session.send(&Command::Extension(LIST_LLAMA_MODELS));
            }
            Output::Record(Record::Response { .. }) => return None,
            Output::Record(Record::ExtensionError(cause)) => return Some(cause),
            Output::Record(Record::Dialog(dialog)) => {
                session.send(&Command::Answer(dialog.id, DialogAnswer::Cancelled))
            }
            _ => {}
        }
    }
    None
}

/// Starts pi once, and reads its model from its answers.
async fn ask_for_the_model(launcher: &Launcher, invocation: &Invocation, limit: Span) -> Result<PinnedModel> {
    let refusal = |message| ErrorCode::Preflight.because(message);
    let (session, mut outputs) = Session::start(launcher, invocation, Logs::default())
        .await
        .map_err(|cause| {
            refusal(cannot_start(
                &cause.to_string(),
                cause.kind() == io::ErrorKind::NotFound,
            ))
        })?;
    session.send(&Command::GetState);
    session.send(&Command::GetModels);
    let answers = async {
        let mut state = None;
        let mut models = None;
        while state.is_none() || models.is_none() {
            match outputs.recv().await {
                Some(Output::Record(Record::Response { command, result })) => {
                    let answer = Some(result.unwrap_or_default());
                    if command == "get_state" {
                        state = answer;
                    } else {
                        models = answer;
                    }
                }
                Some(Output::Record(Record::Dialog(dialog))) => {
                    session.send(&Command::Answer(dialog.id, DialogAnswer::Cancelled))
                }
                Some(Output::Record(Record::Ask { id, .. })) => {
                    session.send(&Command::Reply(id, Reply::Refuse(String::new())))
                }
                Some(Output::Exited(exit)) => return Err(exit),
                Some(_) => {}
                None => return Err(Exit::default()),
            }
        }
        Ok((state.unwrap_or_default(), models.unwrap_or_default()))
    };
    match tokio::time::timeout(limit.0, answers).await {
        Ok(Ok((state, models))) => pinned_model(invocation.model.as_deref(), &state, &models).map_err(refusal),
        Ok(Err(exit)) => Err(refusal(why_it_ended(launcher, &exit).await)),
        Err(_) => Err(refusal(format!(
            "pi did not answer within limits.startup ({limit}); check that worker.command starts pi"
        ))),
    }
}

/// The message for a pi that could not be started. `is_missing` says that its program was not found.
fn cannot_start(cause: &str, is_missing: bool) -> String {
    let advice = if is_missing {
        format!("install it with `npm install -g @earendil-works/pi-coding-agent@{PI_VERSION}`, or set worker.command")
    } else {
        "check worker.command and worker.wrapper".into()
    };
    format!("cannot start pi ({cause}); {advice}")
}

/// Explains to the user why pi ended before it answered.
async fn why_it_ended(launcher: &Launcher, exit: &Exit) -> String {
    if let Some(cause) = sandbox::could_not_start(&exit.stderr_tail) {
        return cannot_start(cause, exit.code == Some(sandbox::EXIT_NOT_FOUND));
    }
    let ask = ["node".to_owned(), "--version".to_owned()];
    let node = process::run(launcher, &ask, &[], Duration::from_secs(10), &CancellationToken::new())
        .await
        .output;
    let [major, minor] = OLDEST_NODE;
    let hint = match version(&node).first_chunk() {
        Some(version) if *version < OLDEST_NODE => {
            format!(" It needs Node {major}.{minor} or later, and `node` is {node}: put a newer one first on PATH.")
        }
        _ if !launcher.sandbox.is_empty() && !launcher.wrapper.is_empty() => {
            " The sandbox runs inside worker.wrapper; if that leads to a container or another machine, set sandbox.enabled = false.".into()
        }
        _ => String::new(),
    };
    format!(
        "pi ended at start-up ({}).{hint}\n{}",
        exit.status,
        tail(exit.stderr_tail.trim(), 1000)
    )
    .trim_end()
    .to_owned()
}

/// Reads pi's model from its state, and checks it against pi's list of models. pi itself passes an unknown model of a
/// known provider on as it is.
fn pinned_model(requested: Option<&str>, state: &Value, models: &Value) -> Result<PinnedModel, String> {
    let field = |model: &Value, key: &str| model[key].as_str().unwrap_or_default().to_owned();
    let model = &state["model"];
    let pinned = PinnedModel {
        provider: field(model, "provider"),
        id: field(model, "id"),
        thinking: serde_json::from_value(state["thinkingLevel"].clone()).ok(),
        priced: ["input", "output"]
            .iter()
            .any(|part| model["cost"][part].as_f64().is_some_and(|price| price > 0.0)),
    };
    let listed = models["models"].as_array().into_iter().flatten();
    let usable: Vec<_> = listed
        .map(|model| format!("{}/{}", field(model, "provider"), field(model, "id")))
        .collect();
    let name = pinned.to_string();
    let provider = format!("{}/", pinned.provider);
    let asked = requested.unwrap_or(&name);
    // `sonnet` is a search, but `provider/model` is a name: a near miss may cost ten times as much.
    let near_miss = asked.starts_with(&provider) && !asked.to_lowercase().starts_with(&name.to_lowercase());
    if usable.contains(&name) && !near_miss {
        Ok(pinned)
    } else if usable.iter().any(|usable| usable.starts_with(&provider)) {
        let nearest = did_you_mean(asked, usable.iter().map(String::as_str));
        Err(format!(
            "pi knows no model `{asked}`{nearest}\nModels with credentials: {}",
            some_of(&usable)
        ))
    } else if requested.is_some() {
        Err(format!(
            "pi has no credentials for `{asked}`; set the provider's API key, or run `pi auth login {}`",
            pinned.provider
        ))
    } else {
        Err("pi has no model with credentials; set a provider's API key, or run `pi auth login PROVIDER`".into())
    }
}
