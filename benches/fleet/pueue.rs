//! Runs the stand-in child under a pueue daemon of its own.

use std::{collections::HashMap, process::Stdio};

use jiff::Timestamp;
use serde::Deserialize;
use serde_json::json;

use crate::support::{Project, STAND_IN, until};

#[derive(Deserialize)]
struct State {
    tasks: HashMap<String, Task>,
}

#[derive(Deserialize)]
struct Task {
    status: Status,
}

#[derive(Deserialize)]
enum Status {
    Done {
        start: Timestamp,
        end: Timestamp,
        result: String,
    },
}

/// The seconds from the first task's start to the last one's end, by pueue's own records. That leaves out the
/// time to add them, which would mostly measure the start of one client for each.
pub(crate) fn run(jobs: usize, slots: usize) -> f64 {
    // Dropping the project ends the daemon too, should anything here panic.
    let project = Project::new();
    let folder = project.home.join("pueue");
    let socket = project.home.join("pueue/socket");
    let shared = json!({"pueue_directory": folder, "runtime_directory": folder, "unix_socket_path": socket});
    let config = project.file("pueue/pueue.yml", json!({"shared": shared}).to_string());
    let client = |arguments: &[&str]| {
        let output = project
            .program("pueue")
            .args(["--config", &config])
            .args(arguments)
            .output()
            .unwrap();
        assert!(
            output.status.success(),
            "pueue {arguments:?}: {}",
            String::from_utf8_lossy(&output.stderr)
        );
        output.stdout
    };
    let mut daemon = project
        .program("pueued")
        .args(["--config", &config])
        .stdout(Stdio::null())
        .spawn()
        .unwrap();
    until("pueued listened", || {
        assert_eq!(daemon.try_wait().unwrap(), None, "pueued did not start");
        socket.exists()
    });

    client(&["parallel", &slots.to_string()]);
    client(&["pause"]);
    let task = format!(r#"echo '{{"type":"prompt"}}' | '{STAND_IN}'"#);
    (0..jobs).for_each(|_| drop(client(&["add", "--", &task])));
    client(&["start"]);
    client(&["wait", "--quiet"]);
    let state: State = serde_json::from_slice(&client(&["status", "--json"])).unwrap();
    client(&["shutdown"]);
    daemon.wait().unwrap();

    let (starts, ends): (Vec<_>, Vec<_>) = state
        .tasks
        .into_values()
        .filter_map(
            |Task {
                 status: Status::Done { start, end, result },
             }| { (result == "Success").then_some((start, end)) },
        )
        .unzip();
    assert_eq!(ends.len(), jobs, "not every pueue task succeeded");
    ends.into_iter()
        .max()
        .unwrap()
        .duration_since(starts.into_iter().min().unwrap())
        .as_secs_f64()
}
