//! Tells `notify.command` when a job blocks, and when a batch pauses or ends.

use std::{path::Path, time::Duration};

use serde_json::json;
use tokio::{sync::mpsc, task::JoinHandle};
use tokio_util::sync::CancellationToken;

use crate::{
    adapters::process::{self, Grace, Launcher, Mark},
    model::{Event, EventType},
    plan::Settings,
};

const PATIENCE: Duration = Duration::from_secs(10);

/// Runs the command once for each event, in order, and holds no job up.
pub(super) struct Notifier {
    events: mpsc::UnboundedSender<Event>,
    delivering: JoinHandle<()>,
    give_up: CancellationToken,
}

impl Notifier {
    pub(super) fn start(settings: &Settings, batch_dir: &Path, hurry: &CancellationToken) -> Option<Self> {
        let words = settings.config.notify.command.as_ref()?.words();
        let grace = Grace { period: Duration::from_secs(1), hurry: hurry.clone() };
        let launcher = Launcher {
            wrapper: Vec::new(),
            cwd: settings.project.clone(),
            env: (*settings.environment).clone(),
            mark: Mark::of(batch_dir),
            grace,
        };
        let ((events, mut queue), give_up) = (mpsc::unbounded_channel::<Event>(), hurry.child_token());
        let stop = give_up.clone();
        let delivering = actix::spawn(async move {
            while let Some(event) = queue.recv().await.filter(|_| !stop.is_cancelled()) {
                let ran =
                    process::run(&launcher, &words, format!("{}\n", json!(event)).as_bytes(), PATIENCE, &stop).await;
                if !ran.succeeded() {
                    tracing::warn!(output = ?ran.output, "notify.command {} on {}", ran.ended, event.kind);
                    process::sweep(vec![launcher.mark.clone()], &launcher.grace).await;
                }
            }
        });
        Some(Self { events, delivering, give_up })
    }

    pub(super) fn offer(&self, event: Event) {
        if matches!(event.kind, EventType::JobBlocked | EventType::BatchPaused | EventType::BatchFinished) {
            let _ = self.events.send(event);
        }
    }

    /// Waits for what is still to be delivered, within reason.
    pub(super) async fn finish(self) {
        let Self { events, mut delivering, give_up } = self;
        drop(events);
        if tokio::time::timeout(PATIENCE * 2, &mut delivering).await.is_err() {
            give_up.cancel();
            let _ = delivering.await;
        }
    }
}
