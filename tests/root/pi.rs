//! A user's pi with the extension, and a scripted model in its chat.

use std::{
    collections::VecDeque,
    io::{BufRead, BufReader, Write},
    process::{Child, Stdio},
    sync::{Arc, Mutex},
};

use serde_json::{Value, json};

use crate::support::*;

pub(crate) struct Pi<'a> {
    project: &'a Project,
    pub child: Child,
    records: Arc<Mutex<Vec<Value>>>,
    /// The records before this one have been waited for, or passed over.
    cursor: usize,
    replies: Arc<Mutex<VecDeque<Reply>>>,
}

impl<'a> Pi<'a> {
    /// With the extension installed. Started again, it goes on with the same session.
    pub(crate) fn start(project: &'a Project) -> Self {
        project.run(&["extension", "install"], 0);
        let mut command = project.program("pi");
        command.args([
            "--mode",
            "rpc",
            "--no-approve",
            "--model",
            "scripted/worker",
            "--session",
        ]);
        let mut child = command
            .arg(project.home.join("chat.jsonl"))
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let stdout = child.stdout.take().unwrap();
        let records = Arc::default();
        let replies = Arc::default();
        let pi = Self {
            project,
            child,
            records,
            cursor: 0,
            replies,
        };
        let records = Arc::clone(&pi.records);
        let replies = Arc::clone(&pi.replies);
        let lines = BufReader::new(stdout).lines().map_while(Result::ok);
        std::thread::spawn(move || {
            lines.for_each(|line| records.lock().unwrap().push(serde_json::from_str(&line).unwrap()))
        });
        project.provider.script("root", move |_| {
            replies.lock().unwrap().pop_front().unwrap_or_else(done)
        });
        pi
    }

    pub(crate) fn send(&mut self, command: Value) {
        writeln!(self.child.stdin.as_mut().unwrap(), "{command}").unwrap();
    }

    pub(crate) fn type_in(&mut self, message: &str) {
        self.send(json!({"type": "prompt", "message": message}));
    }

    /// The next record that holds each of these texts.
    #[track_caller]
    pub(crate) fn next(&mut self, parts: &[&str]) -> Value {
        let fits = |record: &Value| parts.iter().all(|part| record.to_string().contains(part));
        until(&format!("pi said {parts:?}"), || {
            let records = self.records.lock().unwrap();
            let found = records[self.cursor..].iter().position(fits);
            self.cursor = found.map_or(records.len(), |place| self.cursor + place + 1);
            found.is_some()
        });
        self.records.lock().unwrap()[self.cursor - 1].clone()
    }

    /// Waits until any record, however early, holds each of these texts.
    #[track_caller]
    pub(crate) fn has_said(&mut self, parts: &[&str]) {
        let cursor = std::mem::take(&mut self.cursor);
        self.next(parts);
        self.cursor = cursor;
    }

    /// Has the model call a tool.
    pub(crate) fn begin(&mut self, name: &str, arguments: Value) {
        self.replies.lock().unwrap().push_back(tool(name, arguments));
        self.type_in(&cue("root"));
    }

    /// The tool's text and details, once the turn is over.
    #[track_caller]
    pub(crate) fn result(&mut self) -> (String, Value) {
        let result = self.next(&[r#""type":"tool_execution_end""#])["result"].take();
        self.next(&[r#""type":"agent_settled""#]);
        (
            result["content"][0]["text"].as_str().unwrap().to_owned(),
            result["details"].clone(),
        )
    }

    #[track_caller]
    pub(crate) fn call(&mut self, name: &str, arguments: Value) -> (String, Value) {
        self.begin(name, arguments);
        self.result()
    }

    /// The next wake's text, once the turn that it started is over.
    #[track_caller]
    pub(crate) fn wake(&mut self) -> String {
        let text = self.next(&[r#""type":"message_end""#, "wakeIds"])["message"]["content"].take();
        self.next(&[r#""type":"agent_settled""#]);
        text.as_str().unwrap().to_owned()
    }

    /// How many wakes the session holds.
    pub(crate) fn wakes(&self) -> usize {
        self.project
            .read(self.project.home.join("chat.jsonl"))
            .matches("wakeIds")
            .count()
    }

    /// Types a command, and returns its notice.
    #[track_caller]
    pub(crate) fn notice(&mut self, command: &str, part: &str) -> String {
        self.type_in(command);
        self.next(&[r#""method":"notify""#, part])["message"]
            .as_str()
            .unwrap()
            .to_owned()
    }

    /// Takes the next menu's first entry that holds `part`, or leaves the menu. Returns the menu.
    #[track_caller]
    pub(crate) fn choose(&mut self, part: Option<&str>) -> Value {
        let menu = self.next(&[r#""method":"select""#]);
        let entry = |part| {
            menu["options"]
                .as_array()
                .unwrap()
                .iter()
                .find(|entry| entry.to_string().contains(part))
        };
        let value = part.map(|part| entry(part).unwrap_or_else(|| panic!("no {part} in {menu}")));
        self.send(
            json!({"type": "extension_ui_response", "id": menu["id"], "value": value, "cancelled": part.is_none()}),
        );
        menu
    }

    /// What the model is sent with the next prompt.
    pub(crate) fn next_request(&mut self) -> Value {
        self.type_in(&cue("root"));
        self.next(&[r#""type":"agent_settled""#]);
        self.project.provider.calls_to("root").pop().unwrap().body
    }

    #[track_caller]
    pub(crate) fn quit(mut self) {
        drop(self.child.stdin.take());
        until("pi ended", || self.child.try_wait().unwrap().is_some());
    }
}

impl Drop for Pi<'_> {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let records = self.records.lock().unwrap();
            let events = records.iter().filter(|record| record["type"] != "message_update");
            events
                .rev()
                .take(12)
                .collect::<Vec<_>>()
                .iter()
                .rev()
                .for_each(|record| eprintln!("{:.400}", record.to_string()));
        }
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
