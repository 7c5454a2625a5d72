//! Paying once for what jobs share, and keeping to a limit on tokens or to one that supervisors share.

use std::time::Duration;

use serde_json::{Value, json};

use crate::support::*;

const IDS: [&str; 4] = ["a", "b", "c", "d"];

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
        let slow = |id| Reply { delay_to_begin: Duration::from_secs(2), ..write(id, "") };
        IDS.iter().for_each(|id| metered.script(&project, id, vec![slow(id), done()]));
        let status = project.batch(IDS.map(briefed), keys, 0);
        assert!((9000..18_000).contains(&status["usage"]["cacheWrite"].as_u64().unwrap()), "{}", status["usage"]);
        let sent = project.provider.calls_to("d")[0].body.to_string();
        assert_eq!([sent.matches("on the brief").count(), sent.matches("on the house").count()], [400, 500]);
        has(sent, &format!("<cwd>\\n{}\\n</cwd>", job(&status, "d")["cwd"].as_str().unwrap()));
        has(project.run(&["status"], 0).0, "% of the input read from cache");
    }
}

#[test]
fn on_openais_api_a_queues_requests_start_alike_and_share_a_key() {
    let project = with_house_rules();
    let models = merged(project.provider.models(), json!({"providers": {"scripted": {"api": "openai-responses"}}}));
    project.file("agent/models.json", models.to_string());
    IDS.iter().for_each(|id| project.provider.in_order(id, vec![done()]));
    project.batch(IDS.map(briefed), json!({"queue": {}, "acceptanceDefaults": {"requireChanges": false}}), 0);
    let starts = IDS.map(|id| {
        let call = &project.provider.calls_to(id)[0];
        (
            call.transcript().split("Now do").next().unwrap().to_owned(),
            call.body["prompt_cache_key"].as_str().unwrap().to_owned(),
        )
    });
    assert!(starts.iter().all(|start| *start == starts[0]));
}

#[test]
fn a_limit_in_the_headers_is_not_hit() {
    let project = Project::new();
    let metered = Metered::of(&project, Some((240_000.0, 10_000.0)));
    let jobs = IDS.map(|id| json!({"id": id, "prompt": cue(id) + &prose(id, 5000)}));
    IDS.iter().for_each(|id| metered.script(&project, id, vec![write(id, ""), done()]));
    let status = project.batch(jobs, json!({"throttle": {"enabled": true}}), 0);
    assert_eq!(metered.meter().rejected, 0);
    has(json!(events_of(&status, "throttle_decision")), "the provider allows 240000 tokens a minute");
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
