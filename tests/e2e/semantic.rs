//! Semantic review, against a loopback server that speaks Jev's protocol.

use std::{
    io::{BufRead, BufReader, Read, Write},
    net::TcpListener,
    sync::{Arc, Mutex},
};

use serde_json::{Value, json};

use crate::support::*;

/// Sure of a blocker and of its context, and of nothing else.
struct Jev {
    url: String,
    /// The head and the body of each.
    requests: Arc<Mutex<Vec<(String, Value)>>>,
}

impl Jev {
    fn start() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let jev = Self {
            url: format!("http://{}", listener.local_addr().unwrap()),
            requests: Arc::default(),
        };
        let requests = Arc::clone(&jev.requests);
        std::thread::spawn(move || {
            for mut client in listener.incoming().flatten().map(BufReader::new) {
                let head: Vec<_> = client
                    .by_ref()
                    .lines()
                    .map_while(Result::ok)
                    .take_while(|line| !line.is_empty())
                    .collect();
                let length = head
                    .iter()
                    .find_map(|line| line.to_lowercase().strip_prefix("content-length: ")?.parse().ok());
                let body: Value = serde_json::from_reader(client.by_ref().take(length.unwrap())).unwrap();
                let answer = |id: &str| json!({"type": "noul", "noul": if ["blocker", "context"].contains(&id) { 0.95 } else { 0.1 }});
                let answers: Value = body["questions"]
                    .as_object()
                    .unwrap()
                    .keys()
                    .map(|id| (id, answer(id)))
                    .collect();
                requests.lock().unwrap().push((head.join("\n"), body));
                let reply = "HTTP/1.1 200 OK\r\nconnection: close\r\ncontent-type: application/json\r\n\r\n";
                write!(client.get_mut(), "{reply}{}", json!({"answers": answers})).unwrap();
            }
        });
        jev
    }

    fn requests(&self) -> Vec<(String, Value)> {
        self.requests.lock().unwrap().clone()
    }

    fn project(&self) -> Project {
        let mut project = Project::new();
        project.env.extend([
            ("JEV_API_KEY".into(), "loopback-key".into()),
            ("JEV_BASE_URL".into(), (&self.url).into()),
        ]);
        project
    }
}

fn reviewed(project: &Project, id: &str, mode: &str) -> Value {
    project.append(&format!("{id}.log"), "error: the disk is full\n");
    project.watch_log(id, &["--semantic", mode], 0);
    until("it was reviewed", || project.inspect(id)["semantic"].is_object());
    project.inspect(id)
}

#[test]
fn shadow_only_records_and_active_opens_an_episode_from_redacted_bounded_evidence() {
    let jev = Jev::start();
    let project = jev.project();
    project.run(&["watch", "consent", "on"], 0);
    project.write(
        "s.log",
        "filler line\n".repeat(5000) + "password=hunter2hunter2 key loopback-key\n",
    );
    let shadow = reviewed(&project, "s", "shadow");
    assert_eq!(
        (&shadow["semantic"]["model"], kinds(&shadow)),
        (&json!("jev-1.13.0"), vec![])
    );
    let (head, body) = jev.requests().remove(0);
    has(&head, "POST /v1/systemone ");
    has(&head, "Bearer loopback-key");
    assert_eq!(body["questions"].as_object().unwrap().len(), 6);
    assert!(body["state"]["evidence"].as_str().unwrap().len() <= 12 << 10);
    has(&body, "the disk is full");
    lacks(&body, "hunter2");
    lacks(&body, "loopback-key");

    let active = reviewed(&project, "a", "active");
    assert_eq!((kinds(&active), &active["state"]), (vec!["blocker"], &json!("running")));
    project.append("a.log", "EXIT:0\n");
    project.until_watch("a", "/state", "succeeded");
}

#[test]
fn nothing_is_sent_without_the_askers_own_consent() {
    let jev = Jev::start();
    let mut project = jev.project();
    project.env.insert("JEV_CONSENT".into(), "1".into());
    let _server = project.serve(&[]);
    project.env.remove(std::ffi::OsStr::new("JEV_CONSENT"));
    has(
        &reviewed(&project, "unasked", "active")["semantic"]["unavailable"],
        "consent",
    );
    project.run(&["watch", "close", "unasked"], 0);

    project.run(&["watch", "consent", "on"], 0);
    project.env.insert("JEV_CONSENT".into(), "0".into());
    has(
        &reviewed(&project, "forbidden", "active")["semantic"]["unavailable"],
        "consent",
    );
    project.append("forbidden.log", "EXIT:1\n");
    project.until_watch("forbidden", "/state", "failed");
    assert_eq!(jev.requests(), []);
}

#[test]
fn without_a_key_it_goes_through_pis_registry_or_says_that_there_are_no_credentials() {
    let jev = Jev::start();
    let project = Project::new();
    project.run(&["watch", "consent", "on"], 0);
    has(
        &reviewed(&project, "none", "active")["semantic"]["unavailable"],
        "no credentials",
    );

    let provider = json!({"baseUrl": format!("{}/v1", jev.url), "apiKey": "loopback-key"});
    project.file(
        "agent/models.json",
        json!({"providers": {"typesafe": provider}}).to_string(),
    );
    let watch = reviewed(&project, "w", "active");
    has(&watch["semantic"]["model"], "typesafe/jev");
    assert_eq!(kinds(&watch), ["blocker"]);
    project.run(&["shutdown"], 0);
    project.until_nothing_runs();
}
