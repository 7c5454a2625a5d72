//! Batches on a real model, served by llama.cpp on loopback. It needs `llama-server` on `PATH` and a chat model:
//!
//! ```sh
//! PI_ACTORS_TEST_GGUF=model.gguf cargo test --test real_model -- --ignored --nocapture
//! ```
//!
//! A small model may fail its jobs, so the tests ask only for what holds with any model.

use std::{
    env, fs,
    net::TcpListener,
    process::{Child, Command, Stdio},
};

use pi_actors_test_support as support;
use serde_json::{Value, json};
use support::*;

struct Server {
    child: Child,
    url: String,
}

impl Server {
    /// Makes it the project's `scripted/worker`, with a price.
    fn start(project: &Project, context: u32) -> Self {
        let model = env::var_os("PI_ACTORS_TEST_GGUF").expect("PI_ACTORS_TEST_GGUF must name a GGUF file");
        let port = TcpListener::bind("127.0.0.1:0")
            .unwrap()
            .local_addr()
            .unwrap()
            .port()
            .to_string();
        let log = project.home.join("llama.log");
        let child = Command::new("llama-server")
            .args([
                "--host",
                "127.0.0.1",
                "--port",
                &port,
                "--jinja",
                "--metrics",
                "--temp",
                "0",
                "--parallel",
                "1",
            ])
            .args(["--ctx-size", &context.to_string(), "--model"])
            .arg(model)
            .stdout(Stdio::null())
            .stderr(fs::File::create(&log).unwrap())
            .spawn()
            .expect("llama-server must be on PATH");
        let mut server = Self {
            child,
            url: format!("http://127.0.0.1:{port}"),
        };
        until("the model was loaded", || {
            assert!(
                server.child.try_wait().unwrap().is_none(),
                "{}",
                fs::read_to_string(&log).unwrap()
            );
            server.get("health").is_some()
        });
        let cost = json!({"input": 1, "output": 1, "cacheRead": 1, "cacheWrite": 1});
        let models = [json!({"id": "worker", "maxTokens": 128, "cost": cost})];
        let provider = json!({"baseUrl": format!("{}/v1", server.url), "models": models});
        let all = merged(project.provider.models(), json!({"providers": {"scripted": provider}}));
        project.file("agent/models.json", all.to_string());
        server
    }

    fn get(&self, path: &str) -> Option<String> {
        let request = ureq::get(format!("{}/{path}", self.url)).config().proxy(None).build();
        request.call().ok()?.body_mut().read_to_string().ok()
    }

    /// By its own count.
    fn tokens_written(&self) -> u64 {
        let metrics = self.get("metrics").unwrap();
        metrics
            .lines()
            .find_map(|line| line.strip_prefix("llamacpp:tokens_predicted_total ")?.parse().ok())
            .unwrap()
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

fn run(project: &Project, jobs: impl Into<Vec<Value>>) -> Value {
    let keys = json!({"concurrency": 1, "limits": {"turns": 4}, "retry": {"maxAttempts": 1}});
    let ran = project
        .command(&["run", &project.plan(jobs, keys), "--json"])
        .output()
        .unwrap();
    let status: Value = serde_json::from_slice(&ran.stdout).unwrap();
    for job in status["jobs"].as_array().unwrap_or_else(|| panic!("{status}")) {
        let [id, state, kind, reason, usage] = ["id", "status", "failureKind", "reason", "usage"].map(|key| &job[key]);
        println!("{id}: {state}, {kind}, {reason}\n  {usage}\n  {}", job["summary"]);
    }
    project.assert_no_process_is_left();
    status
}

fn greeting() -> Value {
    json!({"id": "greets", "prompt": "Say hello in one short sentence."})
}

#[test]
#[ignore = "needs llama.cpp and a model"]
fn jobs_are_judged_by_their_files_and_charged_what_the_server_counted() {
    let project = Project::new().with_default_sandbox();
    let server = Server::start(&project, 8192);
    let writing = json!({"id": "writes", "prompt": "Write the word hello to the file hello.txt.", "acceptance": {"requiredPaths": ["hello.txt"]}});
    let status = run(&project, [greeting(), writing]);
    assert!(job(&status, "writes")["status"] != "success" || project.dir.join("hello.txt").exists());
    assert!(
        column(&status["jobs"], "failureKind")
            .iter()
            .all(|kind| !kind.starts_with("provider")),
        "{status}"
    );
    assert_eq!(
        (&status["usage"]["output"], &status["usage"]["estimated"]),
        (&json!(server.tokens_written()), &json!(false))
    );
}

#[test]
#[ignore = "needs llama.cpp and a model"]
fn fix_reports_the_count_that_the_branch_has() {
    let project = Project::new().with_default_sandbox();
    let _server = Server::start(&project, 8192);
    project.commit("src/a.ts", "const teh = 1;\n");
    let lint = r"! grep -rn teh src | sed -E 's/^([^:]*):([0-9]+):.*/\1(\2,1): error TS1: write the for teh/' | grep .";
    project.commit("lint.sh", lint);
    let limits = [
        "--set",
        "limits.turns=4",
        "--set",
        "retry.fixRounds=0",
        "--set",
        "manager.enabled=false",
    ];
    let arguments = [&["fix", "--json"], &limits[..], &["--", "sh", "lint.sh"]].concat();
    let status: Value = serde_json::from_slice(&project.command(&arguments).output().unwrap().stdout).unwrap();
    println!("{}\n{}", status["findings"], status["usage"]);
    let left = project.git(&["show", "pi-actors/fix:src/a.ts"]).matches("teh").count();
    assert_eq!(status["findings"]["before"], 1, "{status}");
    assert_eq!(status["findings"]["after"], left, "{status}");
    assert_ne!(status["usage"]["output"], 0);
    project.assert_no_process_is_left();
}

#[test]
#[ignore = "needs llama.cpp and a model"]
fn an_estimate_of_a_prompt_is_within_a_factor_of_two_of_the_servers_count() {
    let project = Project::new().with_default_sandbox();
    let _server = Server::start(&project, 8192);
    let prompt_tokens = |is_estimated: bool| {
        let usage = run(&project, [merged(greeting(), json!({"limits": {"turns": 1}}))])["usage"].clone();
        assert_eq!(usage["estimated"], is_estimated);
        usage["tokens"].as_f64().unwrap() - usage["output"].as_f64().unwrap()
    };
    let counted = prompt_tokens(false);
    let models = serde_json::from_str(&project.read(project.home.join("agent/models.json"))).unwrap();
    let silent = json!({"providers": {"scripted": {"compat": {"supportsUsageInStreaming": false}}}});
    project.file("agent/models.json", merged(models, silent).to_string());
    let estimated = prompt_tokens(true);
    assert!((0.5..2.0).contains(&(estimated / counted)), "{estimated} for {counted}");
}

#[test]
#[ignore = "needs llama.cpp and a model"]
fn a_prompt_that_the_server_has_no_room_for_fails_its_job_and_costs_nothing() {
    let project = Project::new().with_default_sandbox();
    let _server = Server::start(&project, 256);
    let status = run(&project, [greeting()]);
    outcomes(&status, &[("greets", "provider_permanent", 1)]);
    assert_eq!(status["usage"]["tokens"], 0);
}
