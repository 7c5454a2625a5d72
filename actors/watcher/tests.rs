//! The watcher's decisions on a virtual clock, and its reading of real files.

use std::{fs, io::Write, path::PathBuf, time::Duration};

use jiff::Timestamp;
use serde_json::{Value, json};

use super::{file, registry::Registry, scan::Patterns};
use crate::{
    adapters::store::Store,
    model::{
        EpisodeKind::{self, *},
        EpisodeState, Health, Response, Route, Scope, SemanticReview, WakeDelivery, WatchControl, WatchRecord,
        WatchState,
        watch_episodes::{EVIDENCE, Finding, Observation},
        watch_semantic::over_budget,
    },
    settings::Settings,
};

struct Bench {
    registry: Registry,
    watch: WatchRecord,
    now: Timestamp,
    log: PathBuf,
    _folder: tempfile::TempDir,
}

impl Bench {
    fn new(more: Value) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let settings = Settings::new(&folder)
            .unwrap()
            .with_toml("notify.command = 'true'")
            .unwrap();
        let mut spec = json!({"path": "log", "okPattern": "^EXIT:0$", "failPattern": "^EXIT:[1-9]"});
        crate::settings::merge(&mut spec, &more);
        let log = settings.project.join("log");
        let registry = Registry::new(Store::at(settings.state_dir()), settings, Scope::Project);
        let watch = registry.draft(serde_json::from_value(spec).unwrap()).unwrap();
        Self {
            now: watch.status.created_at,
            registry,
            watch,
            log,
            _folder: folder,
        }
    }

    fn append(&mut self, text: &str) -> WatchState {
        fs::File::options()
            .create(true)
            .append(true)
            .open(&self.log)
            .unwrap()
            .write_all(text.as_bytes())
            .unwrap();
        self.after(0)
    }

    /// Lets time pass, and looks once.
    fn after(&mut self, seconds: u64) -> WatchState {
        self.now += Duration::from_secs(seconds);
        let observation = file::look(
            &self.watch,
            &self.log,
            &Patterns::of(&self.watch.spec),
            EVIDENCE,
            self.now,
        );
        self.watch.see(&observation, self.now);
        self.watch.tick(self.now);
        self.watch.status.state
    }

    fn kinds(&self) -> Vec<EpisodeKind> {
        self.watch.status.episodes.iter().map(|episode| episode.kind).collect()
    }

    fn respond(&mut self, response: Response, until: Option<u64>) -> crate::model::Result<EpisodeState> {
        let id = self.watch.status.episodes.last().unwrap().episode_id.clone();
        self.watch.respond(
            &id,
            response,
            until.map(|seconds| self.now + Duration::from_secs(seconds)),
            self.now,
        )?;
        Ok(self.watch.status.episodes.last().unwrap().state)
    }

    fn review(&mut self, answers: Value) {
        let answers = serde_json::from_value(answers).unwrap();
        let review = SemanticReview::new(Ok(("classifier".into(), answers)), self.now);
        self.watch.take_review(&review, 1);
    }
}

#[test]
fn a_review_that_failed_is_made_again_though_the_evidence_is_the_same() {
    let mut bench = Bench::new(json!({"semanticMode": "active"}));
    let seen = crate::model::text::digest("stuck");
    let mut review = SemanticReview::new(Err("503".into()), bench.now);
    bench.watch.take_review(&review, seen);
    assert_eq!(
        bench.watch.review_due("stuck"),
        Some(bench.now + Duration::from_secs(30))
    );
    review.unavailable = None;
    bench.watch.take_review(&review, seen);
    assert_eq!(bench.watch.review_due("stuck"), None);
}

#[test]
fn a_log_that_is_late_is_unknown_and_no_fault() {
    let mut bench = Bench::new(json!({}));
    assert_eq!(
        (bench.after(3600), bench.watch.status.health),
        (WatchState::Unknown, Health::Ok)
    );
    assert_eq!(bench.append("done\n"), WatchState::Running);
    assert_eq!(bench.kinds(), []);
}

#[test]
fn half_a_line_decides_nothing_until_it_has_settled() {
    let mut bench = Bench::new(json!({}));
    assert_eq!(bench.append("EXIT:0"), WatchState::Running);
    assert_eq!(bench.append("7\nEXIT:"), WatchState::Running);
    assert_eq!(bench.append("0"), WatchState::Running);
    assert_eq!(bench.after(5), WatchState::Succeeded);
}

#[test]
fn the_last_lines_of_a_rotated_log_are_read() {
    let mut bench = Bench::new(json!({}));
    bench.append("one\n");
    let rotated = bench.log.with_extension("1");
    fs::rename(&bench.log, &rotated).unwrap();
    fs::write(rotated, "one\nEXIT:3\n").unwrap();
    assert_eq!(bench.append("EXIT:0\n"), WatchState::Failed);
}

#[test]
fn a_log_that_was_truncated_is_read_from_its_start_even_if_it_has_outgrown_the_offset() {
    for rewritten in [
        "EXIT:0\n",
        "EXIT:0\nand then much more than there was before\n",
        "EXIT:0\nsame size\n",
    ] {
        let mut bench = Bench::new(json!({}));
        bench.append("the first run...\n");
        fs::write(&bench.log, rewritten).unwrap();
        assert_eq!(bench.after(0), WatchState::Succeeded, "{rewritten}");
    }
}

#[test]
fn a_failure_far_behind_a_success_still_wins() {
    let mut bench = Bench::new(json!({}));
    fs::write(&bench.log, "EXIT:0\n".to_owned() + &".".repeat(65 << 20)).unwrap();
    assert_eq!(bench.append("\nEXIT:1\n"), WatchState::Running);
    assert_eq!(bench.after(0), WatchState::Failed);
}

#[test]
fn what_cannot_be_read_degrades_the_monitor_once_and_is_not_silence() {
    let mut bench = Bench::new(json!({"silence": "1m"}));
    fs::create_dir(&bench.log).unwrap();
    assert_eq!([bench.after(0), bench.after(600)], [WatchState::Unknown; 2]);
    assert_eq!(bench.kinds(), [Degraded]);
    fs::remove_dir(&bench.log).unwrap();
    assert_eq!(
        (bench.append("back\n"), bench.watch.status.health),
        (WatchState::Running, Health::Ok)
    );
    assert_eq!(bench.kinds(), [Degraded]);
}

#[test]
fn each_silence_and_the_deadline_is_one_episode_and_the_watch_goes_on() {
    let mut bench = Bench::new(json!({"silence": "1m", "deadlineAt": "1h"}));
    bench.append("a\n");
    bench.after(59);
    assert_eq!(bench.kinds(), []);
    for seconds in [1, 600] {
        _ = bench.after(seconds)
    }
    bench.append("b\n");
    for seconds in [60, 3600, 3600] {
        _ = bench.after(seconds)
    }
    bench.append("EXIT:0\n");
    bench.append("EXIT:1\n");
    assert_eq!(bench.kinds(), [Silence, Silence, Deadline, Succeeded]);
}

#[test]
fn seeing_the_same_thing_twice_changes_nothing() {
    let mut bench = Bench::new(json!({}));
    for finding in [Finding::Unreadable("no".into()), Finding::Failed("no".into())] {
        let observation = Observation {
            finding,
            ..Observation::default()
        };
        bench.watch.see(&observation, bench.now);
        let once = bench.watch.clone();
        bench.watch.see(&observation, bench.now);
        assert_eq!(bench.watch, once);
    }
    assert_eq!(bench.kinds(), [Degraded, Failed]);
}

#[test]
fn a_deferred_episode_comes_back_with_a_new_wake_and_a_resolved_one_closes_the_watch() {
    let mut bench = Bench::new(json!({}));
    bench.append("EXIT:1\n");
    let first = bench.watch.wakes(Route::Subscriber).remove(0);
    assert!(bench.respond(Response::Defer, None).is_err());
    assert_eq!(bench.respond(Response::Defer, Some(60)), Ok(EpisodeState::Deferred));
    bench.after(59);
    assert_eq!(bench.watch.wakes(Route::Subscriber), []);
    bench.after(1);
    let second = bench.watch.wakes(Route::Subscriber).remove(0);
    assert!(second.episode_id == first.episode_id && second.wake_id != first.wake_id);
    for response in [Response::Resolved, Response::Resolved, Response::Received] {
        assert_eq!(bench.respond(response, None), Ok(EpisodeState::Resolved));
    }
    let status = &bench.watch.status;
    assert_eq!(
        (status.control, status.result.as_ref().unwrap().state),
        (WatchControl::Closed, WatchState::Failed)
    );
}

#[test]
fn a_pause_withdraws_only_what_has_not_left_and_a_stale_revision_is_refused() {
    let mut bench = Bench::new(json!({"deadlineAt": "1s"}));
    bench.after(1);
    let wake = bench.watch.wakes(Route::Notify).remove(0).wake_id;
    bench.watch.record_delivery(&wake, Route::Notify, WakeDelivery::Sent);
    bench.watch.steer(WatchControl::Paused, Some(1), bench.now).unwrap();
    let routes = |watch: &WatchRecord| json!(watch.status.episodes[0].routes);
    assert_eq!(
        routes(&bench.watch),
        json!({"subscriber": "withdrawn", "notify": "sent"})
    );
    assert_eq!(bench.append("EXIT:0\n"), WatchState::Unknown);
    assert!(bench.watch.steer(WatchControl::Active, Some(1), bench.now).is_err());
    bench
        .watch
        .record_delivery(&wake, Route::Notify, WakeDelivery::Delivered);
    bench.watch.steer(WatchControl::Active, Some(2), bench.now).unwrap();
    assert_eq!(
        routes(&bench.watch),
        json!({"subscriber": "pending", "notify": "delivered"})
    );
}

#[test]
fn an_opinion_needs_context_and_the_active_mode_and_never_outranks_a_fact() {
    let worried = json!({"blocker": 0.9, "repeating": 0.89, "context": 0.8});
    let mut shadow = Bench::new(json!({"semanticMode": "shadow"}));
    shadow.review(worried.clone());
    assert_eq!((shadow.kinds(), shadow.watch.status.semantic.is_some()), (vec![], true));
    assert_eq!(
        super::shadow_judgements(&shadow.watch.status),
        ["it seems to be blocked"]
    );

    let mut bench = Bench::new(json!({"semanticMode": "active"}));
    bench.review(json!({"blocker": 1.0, "context": 0.7}));
    assert_eq!(bench.kinds(), []);
    bench.review(worried.clone());
    bench.review(worried);
    assert_eq!(
        bench.watch.review_due("new lines"),
        Some(bench.now + Duration::from_secs(30))
    );
    bench.append("EXIT:0\n");
    bench.review(json!({"claimConflict": 1.0, "context": 1.0}));
    assert_eq!(
        (bench.kinds(), bench.watch.review_due("new lines")),
        (vec![Blocker, Succeeded], None)
    );
}

#[test]
fn the_budget_of_requests_is_kept_by_the_day() {
    let Bench {
        registry, now, _folder, ..
    } = Bench::new(json!({}));
    let spend = |key, now| {
        registry
            .store
            .spend_review(key, now, |own, all| over_budget(own * 100, all * 700))
            .unwrap()
    };
    assert_eq!([spend("a", now), spend("a", now)], [None, None]);
    assert!(spend("a", now).unwrap().contains("watch has made its 200"));
    assert_eq!(spend("b", now), None);
    assert!(spend("c", now).unwrap().contains("project has made its 2000"));
    assert_eq!(spend("a", now + Duration::from_secs(24 * 3600)), None);
}

#[test]
fn old_evidence_is_pruned_and_the_result_card_stays() {
    let mut bench = Bench::new(json!({}));
    bench.append("EXIT:0\n");
    let registry = &bench.registry;
    let day = Duration::from_secs(24 * 3600);
    let key = registry.add(bench.watch.clone()).unwrap().status.key;
    registry.control(&key, WatchControl::Closed, None, None).unwrap();
    let after = |days| {
        registry
            .store
            .prune_watches(bench.now + day * days)
            .and_then(|()| registry.find(&key))
            .unwrap()
            .status
    };
    assert_eq!(after(6).evidence, "EXIT:0");
    let pruned = after(8);
    assert_eq!((&*pruned.evidence, &*pruned.episodes[0].evidence), ("", ""));
    assert_eq!(pruned.result.unwrap().summary, "it succeeded: EXIT:0");
}
