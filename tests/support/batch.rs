//! Shorthands for running a batch in a project and looking at what it left.

use std::{fs, path::PathBuf};

use serde_json::{Value, json};

use super::{Project, Running, STAND_IN, job, until};

/// Asserts that the text, or the JSON value's text, has the part in it.
#[track_caller]
pub fn has(text: impl ToString, part: &str) {
    let text = text.to_string();
    assert!(text.contains(part), "no `{part}` in:\n{text}");
}

#[track_caller]
pub fn lacks(text: impl ToString, part: &str) {
    let text = text.to_string();
    assert!(!text.contains(part), "`{part}` is in:\n{text}");
}

/// Asserts each job's outcome (its failure kind, or else its status) and number of attempts.
#[track_caller]
pub fn outcomes(status: &Value, expected: &[(&str, &str, u32)]) {
    let differs = |(id, outcome, attempts): &(&str, &str, u32)| {
        let row = job(status, id);
        let found = if row["status"] == "error" {
            &row["failureKind"]
        } else {
            &row["status"]
        };
        (found != outcome || row["attempts"] != *attempts).then(|| format!("{id}: not {outcome} in {attempts}: {row}"))
    };
    let wrong: Vec<_> = expected.iter().filter_map(differs).collect();
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
}

/// One field of each entry of a list, as text.
#[track_caller]
pub fn column<'a>(rows: &'a Value, key: &str) -> Vec<&'a str> {
    rows.as_array()
        .unwrap()
        .iter()
        .map(|row| row[key].as_str().unwrap())
        .collect()
}

/// One table laid over another.
pub fn merged(mut base: Value, more: Value) -> Value {
    for (key, value) in more.as_object().cloned().unwrap_or_default() {
        base[&key] = if base[&key].is_object() {
            merged(base[&key].take(), value)
        } else {
            value
        };
    }
    base
}

/// A job's keys for this contract.
pub fn accepting(contract: Value) -> Value {
    json!({"acceptance": contract})
}

/// A plan's keys for running the stand-in in place of pi.
pub fn on_stand_in() -> Value {
    json!({"worker": {"command": [STAND_IN]}})
}

/// A job that the stand-in keeps running until it is steered with "go on".
pub fn waiting(id: &str) -> Value {
    json!({"id": id, "prompt": "stand-in: wait"})
}

/// A shell command that waits until [`Project::open`] is called with this name.
pub fn gate(name: &str) -> String {
    format!("touch ~/notes/at-{name}; until [ -e ~/notes/open-{name} ]; do sleep 0.05; done")
}

/// A file or folder of the batch that this status document is about.
pub fn artifact(status: &Value, path: &str) -> PathBuf {
    PathBuf::from(status["batchDir"].as_str().unwrap()).join(path)
}

#[track_caller]
pub fn events(status: &Value) -> Vec<Value> {
    let lines = fs::read_to_string(artifact(status, "events.jsonl")).unwrap();
    lines.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

#[track_caller]
pub fn events_of(status: &Value, kind: &str) -> Vec<Value> {
    events(status)
        .into_iter()
        .filter(|event| event["type"] == kind)
        .collect()
}

/// The most attempts that were ever under way at once.
pub fn most_at_once(status: &Value) -> i32 {
    let count = |running: &mut i32, event: Value| {
        *running += i32::from(event["type"] == "attempt_started") - i32::from(event["type"] == "attempt_finished");
        Some(*running)
    };
    events(status).into_iter().scan(0, count).max().unwrap()
}

impl Project {
    /// Runs a batch to its end, and returns its status document.
    #[track_caller]
    pub fn batch(&self, jobs: impl Into<Vec<Value>>, plan_keys: Value, code: i32) -> Value {
        self.json(&["run", &self.plan(jobs, plan_keys)], code)
    }

    pub fn start_batch(&self, jobs: impl Into<Vec<Value>>, plan_keys: Value) -> Running {
        self.start(&["run", &self.plan(jobs, plan_keys), "--json"])
    }

    #[track_caller]
    pub fn status(&self) -> Value {
        self.json(&["status"], 0)
    }

    /// The message of a command that must exit 2.
    #[track_caller]
    pub fn refusal(&self, arguments: &[&str]) -> String {
        self.json(arguments, 2)["error"]["message"].as_str().unwrap().to_owned()
    }

    #[track_caller]
    pub fn until_job(&self, id: &str, key: &str, value: &str) {
        until(&format!("job {id} had {key} {value}"), || self.row(id)[key] == value);
    }

    /// Waits until a command has reached its [`gate`].
    #[track_caller]
    pub fn until_at(&self, gate: &str) {
        until(&format!("a command reached {gate}"), || {
            self.notes.join(format!("at-{gate}")).exists()
        });
    }

    pub fn open(&self, gate: &str) {
        self.file(&format!("notes/open-{gate}"), "");
    }

    /// Adds to the project's settings, for every command. The text may start with top-level keys.
    pub fn configure(&self, toml: &str) {
        self.commit("pi-actors.toml", &format!("{toml}\n{}", self.read("pi-actors.toml")));
    }

    /// Gives the workers a pi extension with this body, in which `pi` is the API and `job` is the job's id. It does
    /// nothing in the preflight.
    pub fn extend_workers(&self, body: &str) {
        let source = format!(
            "export default async function (pi) {{\nconst job = process.env.PI_JOB_ID;\nif (!job) return;\n{body}\n}}"
        );
        self.configure(&format!(
            "[workerExtensions]\ninclude = [{:?}]",
            self.file("extension.ts", source)
        ));
    }

    /// The transcript of the latest call to a script.
    #[track_caller]
    pub fn last_told(&self, script: &str) -> String {
        self.provider.calls_to(script).last().expect("a call").transcript()
    }

    #[track_caller]
    pub fn assert_no_process_is_left(&self) {
        assert_eq!(self.processes(), [].into());
    }
}

impl Running {
    /// The status document that it prints.
    #[track_caller]
    pub fn status(self, code: i32) -> Value {
        serde_json::from_str(&self.ends_with(code).0).unwrap()
    }
}
