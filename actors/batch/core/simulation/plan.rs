//! Random plans and settings.

use fastrand::Rng;
use serde_json::json;

use crate::{
    model::{BatchSetup, JobSpec, PinnedModel, QueueSetup},
    plan::layered,
};

pub(super) const WATCH: &str = "outside";
const AREAS: [&str; 4] = ["src/", "src/a/", "docs/", "docs/*.md"];

pub(super) fn job(random: &mut Rng, number: usize) -> JobSpec {
    let mut after: Vec<_> = (0..number).filter(|_| random.u8(..5) == 0).map(|earlier| format!("j{earlier}")).collect();
    after.extend((random.u8(..12) == 0).then(|| format!("watch:{WATCH}")));
    let areas: Vec<_> = (0..random.u8(1..3)).map(|_| AREAS[random.usize(..AREAS.len())]).collect();
    let acceptance = if random.bool() { json!({"allowedWritePaths": areas}) } else { json!({}) };
    let mode = if random.u8(..4) == 0 { "finished" } else { "succeeded" };
    let job = json!({"id": format!("j{number}"), "name": "", "prompt": "", "cwd": "/p", "kind": "work", "acceptance": acceptance, "after": after, "afterMode": mode});
    serde_json::from_value(job).unwrap()
}

pub(super) fn setup(random: &mut Rng) -> BatchSetup {
    let settings = json!({
        "retry": {"maxAttempts": random.u8(1..4), "fixRounds": random.u8(..3)},
        "budget": {"tokens": random.bool().then(|| random.u32(300..4000))},
        "recovery": {"maxAttempts": random.u8(..3), "maxRepairs": random.u8(..4), "maxRestarts": random.u8(..3)},
        "queue": {"allowedPaths": ["src/", "docs/"]},
    });
    let mut setup = BatchSetup {
        watches: Vec::new(),
        settings: layered([&settings]).unwrap(),
        plan_tables: json!({}),
        flags: json!({}),
        models: [(String::new(), PinnedModel { provider: "p".into(), id: "m".into(), thinking: None, priced: true })]
            .into(),
        plan_file: None,
        source: None,
        protected: Vec::new(),
        queue: random.bool().then(|| QueueSetup { root: "/p".into(), ..QueueSetup::default() }),
        managed: random.bool(),
        manager_model: None,
    };
    setup.settings.temporal.address = (random.u8(..3) == 0).then(|| "localhost:7233".into());
    setup
}
