//! Words a notification: its event, its project, the command to run, and a text for a chat.

use jiff::Timestamp;
use serde_json::{Value, json};

use crate::{
    adapters::store::Notification,
    model::{
        BatchId, BatchStatus, Event, EventType, PauseReason, SCHEMA_VERSION,
        redact::redact_with_environment,
        text::{defuse_mentions, one_line, printable},
    },
    settings::Settings,
};

/// The notifications of an event of this batch, one for each channel.
pub(crate) fn about_an_event(settings: &Settings, batch: &BatchStatus, event: &Event) -> Vec<Notification> {
    let command = command_line(settings, &what_to_run(batch, event), Some(&event.batch_id));
    let mut subject = one_line(&batch.batch_name, 60);
    if let Some(job) = &event.job_id {
        subject += &format!(", job {job}");
    }
    let description = format!("{subject} ({}): {}", event.status, event.message);
    for_each_channel(
        settings,
        with_text(json!(event), settings, &description, &command),
        Some(&event.batch_id),
    )
}

/// The notifications of something that `serve` has found. `kind` is their `type`.
pub(crate) fn about_the_service(
    settings: &Settings,
    kind: &str,
    batch: Option<&BatchId>,
    subject: &str,
    message: &str,
) -> Vec<Notification> {
    let message = one_line(&redact_with_environment(message, &settings.environment), 600);
    let words = if batch.is_some() { "status" } else { "status --all" };
    let event = json!({
        "schemaVersion": SCHEMA_VERSION,
        "seq": 0,
        "at": Timestamp::now(),
        "type": kind,
        "batchId": batch,
        "message": message,
        "data": {"subject": subject},
    });
    let description = format!("{}: {message}", printable(subject));
    let command = command_line(settings, words, batch);
    for_each_channel(settings, with_text(event, settings, &description, &command), batch)
}

/// Adds to an event the keys that a notification has: `project`, the `command` to run next, and a `text` for a chat.
pub(crate) fn with_text(mut event: Value, settings: &Settings, description: &str, command: &str) -> Value {
    // A chat reads `<!channel>` and `@name` as calls to people, and a model may have written them.
    let description = defuse_mentions(description).replace('<', "<\u{200b}");
    let name = settings.project.file_name().unwrap_or_default().to_string_lossy();
    event["project"] = json!(settings.project);
    event["command"] = json!(command);
    event["text"] = json!(format!("{name}: {description}\n{command}"));
    event
}

/// A command that reaches this project and this batch from any folder.
pub(crate) fn command_line(settings: &Settings, words: &str, batch: Option<&BatchId>) -> String {
    let quoted = |path: &std::path::Path| {
        let text = printable(&path.to_string_lossy());
        shlex::try_quote(&text).map(String::from).unwrap_or_default()
    };
    let mut line = format!("pi-actors {words}");
    if let Some(batch) = batch {
        line += &format!(" --batch {batch}");
    }
    line += &format!(" -C {}", quoted(&settings.project));
    if let Some(file) = &settings.named_file {
        line += &format!(" --config {}", quoted(file));
    }
    line
}

/// The words of the `pi-actors` command that a person should run next, after this event.
fn what_to_run(batch: &BatchStatus, event: &Event) -> String {
    match (event.kind, &event.job_id, batch.reason) {
        (EventType::JobBlocked, Some(job), _) if event.data.get("changedTests").is_some() => format!("show {job}"),
        (EventType::JobBlocked, Some(job), _) => format!("answer {job} TEXT"),
        (EventType::BatchPaused, _, Some(PauseReason::User)) => "queue start".into(),
        (EventType::BatchPaused, _, Some(PauseReason::Quarantined)) => "queue retry".into(),
        (EventType::BatchPaused, _, Some(PauseReason::Blocked | PauseReason::DailyBudget)) => "status".into(),
        (EventType::BatchPaused | EventType::BatchInterrupted, _, _) => {
            let mut words = String::from("resume");
            for setting in &batch.suggested_budget {
                words += &format!(" --set {setting}");
            }
            words
        }
        _ => "status".into(),
    }
}

fn for_each_channel(settings: &Settings, event: Value, batch: Option<&BatchId>) -> Vec<Notification> {
    let mut notifications = Vec::new();
    for channel in settings.config.notify.channels() {
        notifications.push(Notification {
            channel,
            batch: batch.cloned(),
            body: event.to_string(),
        });
    }
    notifications
}
