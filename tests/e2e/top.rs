//! `top`, on a terminal of 80 by 24.

use std::{
    io::{Read, Write},
    process::Child,
    sync::{Arc, Mutex},
};

use nix::{
    sys::{
        signal::{Signal, kill},
        termios::{LocalFlags, tcgetattr},
    },
    unistd::Pid,
};
use pty_process::{
    Size,
    blocking::{Command, Pty},
};
use serde_json::json;

use crate::support::*;

struct Terminal {
    pty: Arc<Pty>,
    emulator: Arc<Mutex<vt100::Parser>>,
    top: Child,
}

/// `top` as the leader of a session, with the terminal's other end.
fn start_top(project: &Project) -> (Pty, Child) {
    let (pty, pts) = pty_process::blocking::open().unwrap();
    pty.resize(Size::new(24, 80)).unwrap();
    let top = Command::new(env!("CARGO_BIN_EXE_pi-actors"))
        .arg("top")
        .current_dir(&project.dir);
    (
        pty,
        top.env_clear()
            .envs(&project.env)
            .env("TERM", "xterm")
            .spawn(pts)
            .unwrap(),
    )
}

#[track_caller]
fn exit_code(top: &mut Child) -> Option<i32> {
    until("top ended", || top.try_wait().unwrap().is_some());
    top.wait().unwrap().code()
}

impl Terminal {
    fn open(project: &Project) -> Self {
        let (pty, top) = start_top(project);
        let this = Self {
            pty: Arc::new(pty),
            emulator: Arc::new(Mutex::new(vt100::Parser::new(24, 80, 0))),
            top,
        };
        let pty = this.pty.clone();
        let emulator = this.emulator.clone();
        std::thread::spawn(move || {
            let mut bytes = [0; 4096];
            while let Ok(count @ 1..) = (&*pty).read(&mut bytes) {
                emulator.lock().unwrap().process(&bytes[..count]);
            }
        });
        this.shows(&["q quit"]);
        this
    }

    fn screen(&self) -> vt100::Screen {
        self.emulator.lock().unwrap().screen().clone()
    }

    fn press(&self, keys: &str) {
        (&*self.pty).write_all(keys.as_bytes()).unwrap();
    }

    /// Waits until the parts are on the screen, in this order.
    #[track_caller]
    fn shows(&self, parts: &[&str]) {
        until(&format!("the screen showed {parts:?}"), || {
            let text = self.screen().contents();
            parts
                .iter()
                .try_fold(text.as_str(), |rest, part| Some(rest.split_once(part)?.1))
                .is_some()
        });
    }

    fn has_colour(&self) -> bool {
        let screen = self.screen();
        let mut cells = (0..24).flat_map(|row| (0..80).map(move |column| (row, column)));
        cells.any(|(row, column)| screen.cell(row, column).unwrap().fgcolor() != vt100::Color::Default)
    }

    fn is_cooked(&self) -> bool {
        tcgetattr(&*self.pty)
            .unwrap()
            .local_flags
            .contains(LocalFlags::ICANON | LocalFlags::ECHO | LocalFlags::ISIG)
    }

    #[track_caller]
    fn ends_restored_with(mut self, code: i32) {
        assert_eq!(exit_code(&mut self.top), Some(code));
        assert!(self.is_cooked());
        until("the screen was given back", || {
            let screen = self.screen();
            !screen.alternate_screen() && !screen.hide_cursor() && !screen.bracketed_paste()
        });
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("The screen:\n{}", self.screen().contents());
        }
    }
}

fn with_a_finished_batch() -> Project {
    let project = Project::new();
    project.batch([json!({"id": "a", "prompt": "x"})], on_stand_in(), 0);
    project
}

#[test]
fn a_question_comes_first_and_is_read_and_answered_from_the_view() {
    let project = Project::new();
    let jobs = [
        project.job(
            "busy",
            [bash(&format!(": compiling; {}", gate("busy"))), done()],
            json!({}),
        ),
        project.job(
            "asks",
            [say("Which database?\n1. SQLite\n2. Postgres"), done()],
            json!({}),
        ),
    ];
    let run = project.start_batch(jobs, json!({"budget": {"cost": 0.01}}));
    project.until_at("busy");
    let terminal = Terminal::open(&project);
    terminal.shows(&[
        "$0.002 of $0.010",
        "20%",
        "blocked asks",
        "database?",
        "running busy",
        ": compiling",
    ]);
    terminal.press("\r");
    terminal.shows(&["transcript of asks", "<<asks>>", "2. Postgres"]);
    terminal.press("a2\r");
    terminal.shows(&["transcript of asks", "That is done."]);
    has(
        project.last_told("asks").split_once("The user answers").unwrap().1,
        "Postgres",
    );
    project.open("busy");
    run.ends_with(0);
    terminal.shows(&["success test", "2 success"]);
    terminal.press("qq");
    terminal.ends_restored_with(0);
}

#[test]
fn keys_pause_steer_cancel_and_retry() {
    let project = Project::new();
    let run = project.start_batch([waiting("one"), waiting("two")], on_stand_in());
    project.until_job("two", "status", "running");
    let terminal = Terminal::open(&project);
    terminal.shows(&["running one", "running two"]);
    terminal.press("cy");
    terminal.shows(&["aborted one"]);
    terminal.press("p");
    until("the batch paused", || project.status()["reason"] == "user");
    terminal.shows(&["paused test", "Done."]);
    terminal.press("g");
    terminal.shows(&["p go on"]);
    terminal.press("/one\rry");
    terminal.shows(&["queued  one"]);
    terminal.press("p");
    until("the job ran again", || project.row("one")["attempts"] == 2);
    for id in ["one", "two"] {
        until("its pi had begun", || {
            project.row(id)["activity"] == "waiting for the model"
        });
        terminal.press(&format!("/\x15{id}\r"));
        terminal.shows(&[&format!("running {id}"), "waiting for the model"]);
        terminal.press("sgo on\r");
        terminal.shows(&[&format!("success {id}")]);
    }
    outcomes(&run.status(0), &[("one", "success", 2), ("two", "success", 1)]);
}

#[test]
fn a_watch_is_shown_with_its_episode() {
    let project = with_a_finished_batch();
    let terminal = Terminal::open(&project);
    let _watch = project.start(&[
        "watch",
        "file",
        "train.log",
        "--id",
        "training",
        "--fail",
        "^EXIT:1",
        "--wait",
    ]);
    terminal.shows(&["watches (w)", "training", "train.log"]);
    project.write("train.log", "loss is NaN\nEXIT:1\n");
    terminal.shows(&["watches (w)", "failed training"]);
    terminal.press("w");
    terminal.shows(&["failed training", "failed: ", "last line: EXIT:1", "Esc back"]);
}

#[test]
fn the_terminal_is_given_back_however_the_view_ends() {
    let project = with_a_finished_batch();
    for key in ["q", "\x03"] {
        let terminal = Terminal::open(&project);
        assert!(terminal.screen().alternate_screen() && !terminal.is_cooked());
        terminal.press(key);
        terminal.ends_restored_with(0);
    }
    for signal in [Signal::SIGINT, Signal::SIGTERM, Signal::SIGHUP, Signal::SIGQUIT] {
        let terminal = Terminal::open(&project);
        kill(Pid::from_raw(terminal.top.id().cast_signed()), signal).unwrap();
        terminal.ends_restored_with(128 + signal as i32);
    }
}

#[test]
fn the_view_ends_when_its_terminal_is_closed() {
    let project = with_a_finished_batch();
    let (mut pty, mut top) = start_top(&project);
    pty.read_exact(&mut [0; 200]).unwrap();
    drop(pty);
    // Whichever it meets first: the signal, or the failure to draw.
    assert!(matches!(exit_code(&mut top), Some(129 | 2)));
}

#[test]
fn no_color_takes_the_colours_and_leaves_the_cursor() {
    let mut project = with_a_finished_batch();
    assert!(Terminal::open(&project).has_colour());
    project.env.insert("NO_COLOR".into(), "1".into());
    let terminal = Terminal::open(&project);
    assert!(!terminal.has_colour());
    let screen = terminal.screen();
    let row = screen
        .rows(0, 80)
        .position(|row| row.starts_with("success a "))
        .unwrap();
    assert!(screen.cell(row as u16, 0).unwrap().inverse());
}

#[test]
fn with_no_terminal_it_prints_the_status() {
    let project = with_a_finished_batch();
    let (stdout, stderr) = project.run(&["top"], 0);
    has(stderr, "for a terminal");
    assert_eq!(stdout, project.run(&["status", "--verbose"], 0).0);
    assert_eq!(project.json(&["top"], 0), project.status());
    has(Project::new().refusal(&["top"]), "no batch");
}
