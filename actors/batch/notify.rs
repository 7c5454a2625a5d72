//! Tells `notify.command` when a job blocks or a provider fails, and when a batch pauses, ends or loses its store.

use std::{path::Path, time::Duration};

use serde_json::json;
use tokio::{sync::mpsc, task::JoinHandle};
use tokio_util::sync::CancellationToken;

use crate::{
    adapters::process::{self, Grace, Launcher, ProcessTag},
    model::{Event, EventType},
    plan::Settings,
};

const PATIENCE: Duration = Duration::from_secs(10);

/// Runs the command once for each event, in order, and holds no job up.
pub(super) struct Notifier {
    events: mpsc::UnboundedSender<Event>,
    delivering: JoinHandle<()>,
    skip_to_last: CancellationToken,
}

impl Notifier {
    pub(super) fn start(settings: &Settings, batch_dir: &Path, force_stop: &CancellationToken) -> Option<Self> {
        let words = settings.config.notify.command.as_ref()?.words();
        let grace = Grace {
            period: Duration::from_secs(1),
            force_stop: force_stop.clone(),
        };
        let launcher = Launcher::plain(
            settings.project.clone(),
            (*settings.environment).clone(),
            ProcessTag::of(batch_dir),
            grace,
        );
        let ((events, mut queue), skip_to_last) = (mpsc::unbounded_channel::<Event>(), CancellationToken::new());
        let (behind, stop) = (skip_to_last.clone(), force_stop.clone());
        let delivering = actix::spawn(async move {
            while let Some(event) = queue.recv().await.filter(|_| !stop.is_cancelled()) {
                if behind.is_cancelled() && !queue.is_empty() {
                    continue;
                }
                let ran = process::run(
                    &launcher,
                    &words,
                    format!("{}\n", json!(event)).as_bytes(),
                    PATIENCE,
                    &stop,
                )
                .await;
                if !ran.succeeded() {
                    tracing::warn!(output = ?ran.output, "notify.command {} on {}", ran.ended, event.kind);
                    process::sweep(vec![launcher.mark.clone()], &launcher.grace).await;
                }
            }
        });
        Some(Self {
            events,
            delivering,
            skip_to_last,
        })
    }

    pub(super) fn offer(&self, event: Event) {
        if matches!(
            event.kind,
            EventType::JobBlocked | EventType::ProviderTrouble | EventType::BatchPaused | EventType::BatchFinished
        ) {
            let _ = self.events.send(event);
        }
    }

    pub(super) async fn finish_with(self, last: Event) {
        let _ = self.events.send(last);
        self.finish().await;
    }

    /// Waits for what is still to be delivered, within reason. The last event, which says how the batch stands, always is.
    pub(super) async fn finish(self) {
        let Self {
            events,
            mut delivering,
            skip_to_last,
        } = self;
        drop(events);
        if tokio::time::timeout(PATIENCE * 2, &mut delivering).await.is_err() {
            skip_to_last.cancel();
            let _ = delivering.await;
        }
    }
}
