//! Looks at a command watch: runs its command once, and reads the output.

use std::time::Duration;

use jiff::Timestamp;
use tokio_util::sync::CancellationToken;

use super::scan::{Patterns, Scan, last_lines};
use crate::{
    adapters::process::{self, Ended, Launcher},
    model::{
        WatchRecord,
        text::one_line,
        watch_episodes::{Finding, Observation},
    },
};

/// How long a watch's command has to exit when it is told to, before it is killed.
pub(super) const GRACE: Duration = Duration::from_secs(1);

/// Runs the command, and keeps the last `window` bytes of its output as evidence. Returns `None` if it was stopped.
pub(super) async fn look(
    watch: &WatchRecord,
    script: &str,
    launcher: &Launcher,
    patterns: &Patterns,
    window: usize,
    stop: &CancellationToken,
) -> Option<Observation> {
    let mut scan = Scan::new(patterns, false);
    let mut last = Vec::new();
    let mut was_cut = false;
    let words = ["sh".into(), "-c".into(), script.to_owned()];
    let take = |chunk: &[u8]| {
        scan.feed(chunk);
        last.extend_from_slice(chunk);
        if last.len() > window {
            last.drain(..last.len() - window);
            was_cut = true;
        }
    };
    let ended = process::stream(launcher, &words, b"", watch.spec.timeout(), stop, take).await;
    process::sweep(vec![launcher.tag.clone()], &launcher.grace).await;
    scan.end_line();
    let evidence = last_lines(&last, was_cut);
    let by_patterns = patterns.are_declared().then(|| scan.finding());
    let finding = finding(&ended, by_patterns, &evidence)?;
    Some(Observation::of(watch, finding, evidence, Timestamp::now()))
}

/// What one run of the command shows. A command that could not be run, or did not exit by itself, proves nothing,
/// whatever it printed.
fn finding(ended: &Ended, by_patterns: Option<Finding>, output: &str) -> Option<Finding> {
    Some(match ended {
        Ended::Stopped => return None,
        Ended::Exited(status) if !matches!(status.code(), Some(126 | 127)) => match by_patterns {
            Some(finding) => finding,
            None if status.success() => Finding::Succeeded("it succeeded: its command exited with 0".into()),
            None => Finding::Running,
        },
        _ => {
            let last_line = output
                .lines()
                .last()
                .map(|line| format!(": {}", one_line(line, 300)))
                .unwrap_or_default();
            Finding::Unreadable(format!("its command {ended}{last_line}"))
        }
    })
}
