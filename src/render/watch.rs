//! Renders watches and their episodes.

use comfy_table::{Table, presets};
use console::style;
use pi_actors::{Episode, Health, WatchControl, WatchState, WatchStatus, one_line};

use super::{colour, heading, indented};

const EVIDENCE_LINES: usize = 8;

/// The watch's state, followed by whatever is unusual about it.
fn state_with_remarks(watch: &WatchStatus) -> String {
    let mut parts = vec![watch.state.to_string()];
    parts.extend(watch_remarks(watch));
    parts.join(", ")
}

/// Whatever is unusual about the watch itself, apart from the work.
pub(crate) fn watch_remarks(watch: &WatchStatus) -> impl Iterator<Item = String> {
    let is_unfollowed = watch.control == WatchControl::Active && !watch.observed && !watch.state.has_ended();
    let mut remarks = Vec::new();
    if watch.health == Health::Degraded {
        remarks.push(watch.health.to_string());
    }
    if watch.control != WatchControl::Active {
        remarks.push(watch.control.to_string());
    }
    if is_unfollowed {
        remarks.push("not followed now".to_owned());
    }
    remarks.into_iter()
}

pub(crate) fn watches(watches: &[WatchStatus]) -> String {
    let mut table = Table::new();
    table
        .load_style(presets::NOTHING)
        .set_header(["WATCH", "STATE", "UNSETTLED", "OWNER", "TARGET"]);
    for watch in watches {
        let unsettled = watch.episodes.iter().filter(|episode| !episode.state.is_settled());
        let kinds = unsettled
            .map(|episode| episode.kind.to_string())
            .collect::<Vec<_>>()
            .join(", ");
        table.add_row([
            watch.watch_id.clone(),
            state_with_remarks(watch),
            one_line(&kinds, 30),
            one_line(&watch.owner, 28),
            one_line(&watch.target, 60),
        ]);
    }
    table.trim_fmt()
}

pub(crate) fn watch(watch: &WatchStatus) -> String {
    let tone = match watch.state {
        WatchState::Succeeded => "success",
        WatchState::Failed => "error",
        WatchState::Running => "running",
        _ => "unknown",
    };
    let id = &watch.watch_id;
    let state = colour(tone).bold().apply_to(state_with_remarks(watch));
    let mut lines = vec![format!(
        "{id}: {state} ({} {})",
        watch.kind,
        one_line(&watch.target, 300)
    )];
    let opinion = watch.semantic.as_ref().map(|review| {
        let answers: Vec<_> = review
            .answers
            .iter()
            .map(|(question, yes)| format!("{question} {yes:.2}"))
            .collect();
        let model = review.model.as_deref().unwrap_or_default();
        match &review.unavailable {
            Some(why) => format!("none, because {why}"),
            None => format!("{} ({model})", answers.join(", ")),
        }
    });
    let facts = [
        ("Objective", watch.objective.clone()),
        ("Degraded", watch.health_reason.clone()),
        ("Deadline", watch.deadline_at.map(|at| format!("{at:.0}"))),
        ("Semantic review", opinion),
        (
            "Result",
            watch
                .result
                .as_ref()
                .map(|card| format!("{}, at {:.0}", card.summary, card.at)),
        ),
    ];
    for (name, fact) in facts {
        if let Some(fact) = fact {
            lines.push(format!("    {name}: {}", one_line(&fact, 600)));
        }
    }
    if !watch.episodes.is_empty() {
        lines.push(heading("Episodes"));
        lines.extend(watch.episodes.iter().map(episode));
    }
    let evidence: Vec<_> = watch.evidence.lines().collect();
    if !evidence.is_empty() {
        lines.extend([
            heading("Last lines"),
            indented(&evidence[evidence.len().saturating_sub(EVIDENCE_LINES)..].join("\n")),
        ]);
    }
    lines.join("\n")
}

fn episode(episode: &Episode) -> String {
    let routes: Vec<_> = episode
        .routes
        .iter()
        .map(|(route, delivery)| format!("{route} {delivery}"))
        .collect();
    let until = episode
        .defer_until
        .map(|until| format!(" until {until:.0}"))
        .unwrap_or_default();
    let about = style(format!("({}{until}; wake: {})", episode.state, routes.join(", "))).dim();
    format!(
        "    {} {}: {} {about}",
        episode.episode_id,
        episode.kind,
        one_line(&episode.summary, 400)
    )
}
