//! The view, driven by keys on a screen in memory.

use pi_actors::{BudgetStatus, Error, ErrorCode, TranscriptEntry};
use ratatui::{
    Terminal,
    backend::TestBackend,
    crossterm::event::{Event, KeyCode},
};
use serde_json::{Value, json};

use super::{
    app::App,
    draw::draw,
    messages::{Action, Effect, Input, ReadRequest},
    pager::wrap,
    snapshot::Snapshot,
};

const START: &str = "2030-01-01T00:00:00Z";

fn job(id: &str, status: &str, more: Value) -> Value {
    let mut job = json!({
        "id": id, "name": id, "cwd": "/", "model": "m", "status": status, "failureKind": "none", "retryable": false,
        "warnings": [], "attempts": 1, "choices": [], "usage": {"tokens": 0, "cost": 0.0}, "slow": false,
    });
    job.as_object_mut()
        .unwrap()
        .extend(more.as_object().cloned().unwrap_or_default());
    job
}

fn running(id: &str) -> Value {
    job(id, "running", json!({"activity": "bash: make", "startedAt": START}))
}

fn asking(id: &str) -> Value {
    job(
        id,
        "blocked",
        json!({"waitingFor": "dialog", "question": "Which port?", "choices": ["80", "443"]}),
    )
}

fn snapshot(jobs: Vec<Value>) -> Snapshot {
    let mut counts = std::collections::BTreeMap::<_, usize>::new();
    for job in jobs.iter() {
        *counts.entry(job["status"].as_str().unwrap()).or_default() += 1;
    }
    let decision = |review| json!({"review": review, "action": "retry", "jobId": "x", "diagnosis": "a typo", "accepted": true, "reason": "ok"});
    let batch = json!({
        "schemaVersion": 1, "batchId": "b1", "batchName": "docs", "batchDir": "/", "status": "running",
        "startedAt": START, "concurrency": {"requested": 1, "effective": 1}, "usage": {"tokens": 9, "cost": 1.0},
        "recovery": {"reviews": 0, "attempts": 0, "repairs": 0, "restarts": 0},
        "decisions": [decision(1), decision(2), decision(3)],
        "throttle": {"p/m": {"window": 4, "reason": "rate limited"}}, "warnings": [], "lastSeq": 1,
        "counts": counts, "jobs": jobs,
    });
    let mut budget = BudgetStatus::default();
    budget.cost = Some(4.0);
    budget.spent.cost = 1.0;
    Snapshot::new(serde_json::from_value(batch).unwrap(), budget)
}

fn sized(app: &mut App, width: u16, height: u16) -> String {
    let mut terminal = Terminal::new(TestBackend::new(width, height)).unwrap();
    terminal
        .draw(|frame| draw(frame, app, "2030-01-01T00:01:05Z".parse().unwrap()))
        .unwrap();
    let rows = terminal.backend().buffer().content.chunks(width.max(1).into());
    rows.flat_map(|row| row.iter().map(|cell| cell.symbol()).chain(["\n"]))
        .collect()
}

fn screen(app: &mut App) -> String {
    sized(app, 80, 24)
}

#[track_caller]
fn shows(app: &mut App, parts: &[&str]) {
    let screen = screen(app);
    let mut rest = screen.as_str();
    for part in parts {
        rest = rest
            .split_once(part)
            .unwrap_or_else(|| panic!("no `{part}`, in this order, in:\n{screen}"))
            .1;
    }
}

/// A newline is Enter, and an escape is Esc.
fn press(app: &mut App, keys: &str) -> Vec<Effect> {
    let code = |key| match key {
        '\n' => KeyCode::Enter,
        '\x1b' => KeyCode::Esc,
        _ => KeyCode::Char(key),
    };
    keys.chars()
        .filter_map(|key| app.take(Input::Terminal(Event::Key(code(key).into()))))
        .collect()
}

fn tell(app: &mut App, input: Input) {
    assert_eq!(app.take(input), None);
}

#[test]
fn what_needs_a_person_is_on_the_first_screen_of_ten_thousand_jobs() {
    let mut jobs: Vec<_> = (0..9997)
        .map(|number| job(&format!("j{number}"), "queued", json!({})))
        .collect();
    jobs.extend([
        running("busy"),
        job("broken", "error", json!({"reason": "a.md is missing"})),
        asking("unsure"),
    ]);
    let app = &mut App::new(snapshot(jobs));
    shows(
        app,
        &[
            "running docs",
            "1m05s",
            "1 blocked",
            "1 error",
            "9997 queued",
            "$1.00 of $4.00",
            "25%",
            "4 at once",
        ],
    );
    shows(
        app,
        &[
            "1 of 10000",
            "unsure",
            "Which port?",
            "broken",
            "a.md is missing",
            "busy",
            "bash: make",
            "j0",
        ],
    );
    shows(app, &["2. 443", "manager (1 more: m)", "review 3", "a typo", "q quit"]);
    press(app, "G");
    shows(app, &["10000 of 10000", "j9996"]);
}

#[test]
fn an_action_stays_with_its_job_when_the_list_moves() {
    let app = &mut App::new(snapshot(vec![running("a"), running("b")]));
    assert_eq!(press(app, "c"), []);
    tell(
        app,
        Input::Snapshot(Box::new(snapshot(vec![running("a"), asking("b")]))),
    );
    assert_eq!(press(app, "y"), [Effect::Act(Action::Cancel("a".into()))]);
    assert_eq!(app.job().unwrap().id.as_str(), "b");
    press(app, "j");
    tell(
        app,
        Input::Snapshot(Box::new(snapshot(vec![running("a"), running("b")]))),
    );
    assert_eq!(
        press(app, "squit it\n"),
        [Effect::Act(Action::Steer("a".into(), "quit it".into()))]
    );
}

#[test]
fn what_costs_work_or_money_needs_a_yes() {
    let app = &mut App::new(snapshot(vec![job("a", "error", json!({})), running("b")]));
    assert_eq!(press(app, "rnr\njc\x1b"), []);
    assert_eq!(press(app, "gry"), [Effect::Act(Action::Retry("a".into()))]);
}

#[test]
fn a_retry_on_a_trys_row_is_one_of_its_job() {
    let app = &mut App::new(snapshot(vec![job("a+1", "error", json!({}))]));
    assert_eq!(press(app, "ry"), [Effect::Act(Action::Retry("a".into()))]);
}

#[test]
fn a_key_that_does_not_apply_says_why() {
    let app = &mut App::new(snapshot(vec![job("a", "success", json!({}))]));
    for (key, why) in [
        ("a", "asked nothing"),
        ("s", "no pi to steer"),
        ("c", "ended already"),
        ("r", "not failed"),
    ] {
        assert_eq!(press(app, key), []);
        shows(app, &["a (success)", why]);
    }
}

#[test]
fn pasted_text_is_never_keys_and_a_refused_answer_is_offered_again() {
    let app = &mut App::new(snapshot(vec![asking("a")]));
    tell(app, Input::Terminal(Event::Paste("cy".into())));
    press(app, "a");
    tell(app, Input::Terminal(Event::Paste("one\rtwo".into())));
    let answer = Action::Answer("a".into(), "one\ntwo".into());
    assert_eq!(press(app, "\n"), [Effect::Act(answer.clone())]);
    tell(
        app,
        Input::Acted(answer.clone(), Err(Error::new(ErrorCode::Usage, "that is no choice"))),
    );
    shows(app, &["that is no choice"]);
    assert_eq!(press(app, "a\n"), [Effect::Act(answer)]);
}

#[test]
fn the_filter_takes_a_state_or_a_text() {
    let app = &mut App::new(snapshot(vec![
        running("error-page"),
        job("b", "error", json!({"reason": "No Disk"})),
    ]));
    for (keys, rows) in [("/error\n", 1), ("\x1b", 2), ("/disk\n", 1), ("\x1b/nothing\n", 0)] {
        press(app, keys);
        assert_eq!(app.rows.len(), rows, "{keys:?}");
    }
    assert_eq!(press(app, "jcy\n"), []);
}

#[test]
fn a_transcript_follows_its_end_until_it_is_scrolled() {
    let app = &mut App::new(snapshot(vec![running("a")]));
    assert_eq!(
        press(app, "\n"),
        [Effect::Read(ReadRequest::Transcript(Some("a".into())))]
    );
    let more = |app: &mut App, from: usize| {
        let entries = (from..from + 100)
            .map(|number| TranscriptEntry::Text(format!("line {number}.")))
            .collect();
        tell(
            app,
            Input::Transcript {
                job: "a".into(),
                from,
                entries,
            },
        );
    };
    more(app, 0);
    shows(app, &["line 99."]);
    press(app, "g");
    more(app, 100);
    shows(app, &["line 0."]);
    press(app, "G");
    more(app, 200);
    shows(app, &["line 299."]);
    assert_eq!(
        press(app, "qq"),
        [Effect::Read(ReadRequest::Transcript(None)), Effect::Quit]
    );
}

#[test]
fn any_text_on_any_size_of_screen_stays_text() {
    let evil = format!("\x1b[2J\u{9b}\x07\r\t漢字 {}", "é".repeat(300));
    let keys = json!({"waitingFor": "dialog", "question": evil, "choices": [evil], "reason": evil, "activity": evil});
    let app = &mut App::new(snapshot(vec![job(&"x".repeat(80), "blocked", keys)]));
    for keys in ["", "\n", "a", "\x1b\x1bm", "w", "?", "\x1b/"] {
        press(app, keys);
        tell(app, Input::Terminal(Event::Paste(evil.clone())));
        let entries = vec![TranscriptEntry::ToolResult(evil.clone())];
        tell(
            app,
            Input::Transcript {
                job: "x".repeat(80).as_str().into(),
                from: 0,
                entries,
            },
        );
        for (width, height) in [(0, 0), (1, 1), (7, 30), (11, 5), (40, 10), (80, 24), (300, 90)] {
            assert!(!sized(app, width, height).contains(|c: char| c.is_control() && c != '\n'));
        }
    }
}

#[test]
fn rows_break_at_a_space_or_else_by_their_width() {
    assert_eq!(
        wrap("one two three\n\nabcdefghij", 8),
        ["one two", "three", "", "abcdefgh", "ij"]
    );
    assert_eq!(wrap("漢字漢字漢", 5), ["漢字", "漢字", "漢"]);
    assert_eq!(wrap("\tgo --dry-run", 12), ["    go", "--dry-run"]);
}
