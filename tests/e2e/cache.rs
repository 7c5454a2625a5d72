//! Paying once for what jobs share, and keeping to a limit on tokens or to one that supervisors share.

use std::time::Duration;

use serde_json::{Value, json};

use crate::{
    support::*,
    web_server::{WebRequest, WebServer},
};

fn briefed(id: &str) -> Value {
    json!({"id": id, "prompt": format!("{}Now do {}", prose("brief", 4000), cue(id))})
}

fn with_house_rules() -> Project {
    let project = Project::new();
    project.commit("AGENTS.md", &prose("house", 5000));
    project
}

#[test]
fn what_jobs_share_is_written_to_the_cache_once_and_the_model_reads_all_of_it() {
    for keys in [json!({}), json!({"queue": {}})] {
        let project = with_house_rules();
        let metered = Metered::of(&project, None);
        let slow = |id| Reply {
            delay_to_begin: Duration::from_secs(2),
            ..write(id, "")
        };
        let ids = ["a", "b", "c"];
        for id in ids {
            metered.script(&project, id, vec![slow(id), done()]);
        }
        let status = project.batch(ids.map(briefed), keys, 0);
        assert!(
            (9000..18_000).contains(&status["usage"]["cacheWrite"].as_u64().unwrap()),
            "{}",
            status["usage"]
        );
        let sent = project.provider.calls_to("c")[0].body.to_string();
        assert_eq!(
            [
                sent.matches("on the brief").count(),
                sent.matches("on the house").count()
            ],
            [400, 500]
        );
        has(sent, &format!("<cwd>\\n{}/", project.home.display()));
        has(project.run(&["status"], 0).0, "% of the input read from cache");
    }
}

#[test]
fn on_openais_api_a_queues_requests_start_alike_and_share_a_key() {
    let project = with_house_rules();
    let models = merged(
        project.provider.models(),
        json!({"providers": {"scripted": {"api": "openai-responses"}}}),
    );
    project.file("agent/models.json", models.to_string());
    let ids = ["a", "b"];
    for id in ids {
        project.provider.in_order(id, vec![done()]);
    }
    project.batch(
        ids.map(briefed),
        json!({"queue": {}, "acceptanceDefaults": {"requireChanges": false}}),
        0,
    );
    let starts = ids.map(|id| {
        let call = &project.provider.calls_to(id)[0];
        (
            call.transcript().split("Now do").next().unwrap().to_owned(),
            call.body["prompt_cache_key"].as_str().unwrap().to_owned(),
        )
    });
    assert!(starts.iter().all(|start| *start == starts[0]));
}

/// Runs one or two jobs with a shared start on this provider's model `worker`, and returns the first request of each.
/// The server refuses every request for good, since only the requests matter.
fn first_requests<const JOBS: usize>(project: &Project, name: &str, provider: Value) -> [WebRequest; JOBS] {
    let server = WebServer::start(|_| (413, json!({"message": "Not now"})));
    let provider = merged(
        json!({"baseUrl": server.url, "apiKey": "unused", "models": [{"id": "worker"}]}),
        provider,
    );
    let models = merged(project.provider.models(), json!({"providers": {name: provider}}));
    project.file("agent/models.json", models.to_string());
    let plan = json!({"queue": {}, "manager": {"enabled": false}, "worker": {"model": format!("{name}/worker")}});
    let ids: [_; JOBS] = std::array::from_fn(|index| ["a", "b"][index]);
    let status = project.batch(ids.map(briefed), plan, 1);
    ids.map(|id| {
        let request = server
            .requests()
            .into_iter()
            .find(|request| request.body.contains(&cue(id)));
        request.unwrap_or_else(|| panic!("{id} sent no request: {status}"))
    })
}

fn openai_with_explicit_mode(is_supported: bool) -> Value {
    json!({"api": "openai-responses", "compat": {"supportsExplicitPromptCacheMode": is_supported}})
}

#[test]
fn a_model_that_matches_only_at_breakpoints_gets_one_after_the_system_prompt_and_the_shared_start() {
    let requests = first_requests(&Project::new(), "openai", openai_with_explicit_mode(true));
    let [a, b] = requests.map(|request| request.json()["input"].clone());
    for message in [0, 1] {
        assert_eq!(
            a[message]["content"][0]["prompt_cache_breakpoint"],
            json!({"mode": "explicit"}),
            "{a}"
        );
        assert_eq!(a[message]["content"][0], b[message]["content"][0]);
    }
    has(&a[1]["content"][0]["text"], "on the brief");
    has(&a[1]["content"][1]["text"], "<cwd>");
    assert_eq!(a.to_string().matches("prompt_cache_breakpoint").count(), 2);
}

#[test]
fn an_older_model_and_a_chatgpt_login_get_no_breakpoint() {
    let [older] = first_requests(&Project::new(), "openai", openai_with_explicit_mode(false));
    lacks(older.body, "prompt_cache_breakpoint");
    let project = Project::new();
    let login = json!({"type": "oauth", "access": "of-chatgpt", "refresh": "unused", "expires": 1_u64 << 50});
    project.file("agent/auth.json", json!({"openai": login}).to_string());
    let [signed_in] = first_requests(&project, "openai", openai_with_explicit_mode(true));
    has(&signed_in.headers["authorization"], "of-chatgpt");
    lacks(signed_in.body, "prompt_cache_breakpoint");
}

#[test]
fn on_bedrock_a_cache_point_follows_the_shared_start() {
    let mut project = Project::new();
    for name in [
        "AWS_BEDROCK_SKIP_AUTH",
        "AWS_BEDROCK_FORCE_HTTP1",
        "AWS_BEDROCK_FORCE_CACHE",
    ] {
        project.env.insert(name.into(), "1".into());
    }
    project.env.insert("AWS_EC2_METADATA_DISABLED".into(), "true".into());
    let requests = first_requests(&project, "amazon-bedrock", json!({"api": "bedrock-converse-stream"}));
    let [a, b] = requests.map(|request| request.json());
    assert_eq!((&a["system"], &a["toolConfig"]), (&b["system"], &b["toolConfig"]));
    let blocks = &a["messages"][0]["content"];
    let others = &b["messages"][0]["content"];
    has(&blocks[0]["text"], "on the brief");
    assert_eq!(
        (&blocks[0], &blocks[1]),
        (&others[0], &json!({"cachePoint": {"type": "default"}}))
    );
    has(&blocks[2]["text"], "<cwd>");
    assert_eq!(a.to_string().matches("cachePoint").count(), 3);
}

#[test]
fn on_mistral_jobs_share_a_key_in_the_body_and_in_the_header() {
    let [a, b] = first_requests(&Project::new(), "mistral", json!({"api": "mistral-conversations"}));
    assert_eq!(a.json()["messages"][0], b.json()["messages"][0]);
    let key = &a.headers["x-affinity"];
    assert_eq!(&b.headers["x-affinity"], key);
    assert_eq!(
        [&a.json()["prompt_cache_key"], &b.json()["prompt_cache_key"]],
        [&json!(key); 2]
    );
}

#[test]
fn a_provider_that_routes_by_a_header_gets_the_same_one_from_each_job() {
    let sticky = json!({"api": "openai-completions", "compat": {"sendSessionAffinityHeaders": true}});
    let cases = [
        ("openrouter", json!({"api": "openai-completions"}), "x-session-id"),
        ("sticky", sticky, "x-session-affinity"),
    ];
    for (name, provider, header) in cases {
        let [a, b] = first_requests(&Project::new(), name, provider);
        assert_eq!(a.headers[header], b.headers[header], "{name}");
    }
}

#[test]
fn a_routing_header_that_the_user_has_set_stays() {
    let provider = json!({"api": "openai-completions", "headers": {"X-Session-Id": "mine"}});
    let [request] = first_requests(&Project::new(), "openrouter", provider);
    assert_eq!(request.headers["x-session-id"], "mine");
}

#[test]
fn a_limit_in_the_headers_is_not_hit() {
    let project = Project::new();
    let metered = Metered::of(&project, Some((240_000.0, 10_000.0)));
    let ids = ["a", "b", "c", "d"];
    let jobs = ids.map(|id| json!({"id": id, "prompt": cue(id) + &prose(id, 5000)}));
    for id in ids {
        metered.script(&project, id, vec![write(id, ""), done()]);
    }
    let status = project.batch(jobs, json!({"throttle": {"enabled": true}}), 0);
    assert_eq!(metered.meter().rejected, 0);
    has(
        json!(events_of(&status, "throttle_decision")),
        "the provider allows 240000 tokens a minute",
    );
}

#[test]
fn supervisors_share_a_limit_and_a_killed_ones_room_comes_back() {
    let project = Project::new();
    let keys = json!({"throttle": {"enabled": true, "maxConcurrency": 1}});
    let first = project.start_batch([project.job("a", [hang()], json!({}))], keys.clone());
    until("the first call began", || !project.provider.calls_to("a").is_empty());
    let second = project.start_batch([project.job("b", [done()], json!({}))], keys);
    project.until_job("b", "activity", "waiting for a permit");
    assert!(project.provider.calls_to("b").is_empty());
    drop(first);
    second.ends_with(0);
}
