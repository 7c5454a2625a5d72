//! Random plans and settings.

use fastrand::Rng;
use serde_json::json;

use crate::{
    model::{BatchSetup, JobSpec, PinnedModel, PlainSetup, QueueSetup, RowTemplates},
    settings::layered,
};

pub(super) const WATCH: &str = "outside";
const AREAS: [&str; 4] = ["src/", "src/a/", "docs/", "docs/*.md"];

pub(super) fn job(random: &mut Rng, number: usize, setup: &BatchSetup) -> JobSpec {
    let mut after: Vec<_> = (0..number)
        .filter(|_| random.u8(..5) == 0)
        .map(|earlier| format!("j{earlier}"))
        .collect();
    after.extend((random.u8(..12) == 0).then(|| format!("watch:{WATCH}")));
    let areas: Vec<_> = (0..random.u8(1..3))
        .map(|_| AREAS[random.usize(..AREAS.len())])
        .collect();
    let mut acceptance = if random.bool() {
        json!({"allowedWritePaths": areas})
    } else {
        json!({})
    };
    if random.u8(..4) == 0 {
        acceptance["review"] = json!({"criteria": "good", "model": "reviewer"});
    }
    let best_of = if !setup.is_in_place() && random.u8(..3) == 0 {
        random.u8(2..4)
    } else {
        1
    };
    let pick = ["first", "smallest", "review"][random.usize(..3)];
    let mode = if random.u8(..4) == 0 { "finished" } else { "succeeded" };
    let job = json!({"id": format!("j{number}"), "name": "", "prompt": "", "cwd": "/p", "kind": "work", "acceptance": acceptance, "after": after, "afterMode": mode, "bestOf": best_of, "pick": pick});
    serde_json::from_value(job).unwrap()
}

pub(super) fn setup(random: &mut Rng) -> BatchSetup {
    let settings = json!({
        "retry": {"maxAttempts": random.u8(1..4), "fixRounds": random.u8(..3), "outageWait": (["0s", "20s", "30m"][random.usize(..3)])},
        "worker": {"escalate": (&["strong"][..random.usize(..2)]), "fallback": (&["spare"][..random.usize(..2)])},
        "budget": {"tokens": random.bool().then(|| random.u32(300..4000))},
        "recovery": {"maxAttempts": random.u8(..3), "maxRepairs": random.u8(..4), "maxRestarts": random.u8(..3)},
        "queue": {"allowedPaths": ["src/", "docs/"], "checks": (&["make"][..random.usize(..2)])},
    });
    let pinned = |id: &str| {
        (
            id.to_owned(),
            PinnedModel {
                provider: "p".into(),
                id: id.into(),
                thinking: None,
                priced: true,
            },
        )
    };
    // Of the batches that are no queue, half work in place.
    let kind = random.u8(..4);
    let mut setup = BatchSetup {
        plain: (kind == 2).then(|| PlainSetup {
            root: "/p".into(),
            ..PlainSetup::default()
        }),
        former_checkouts: Vec::new(),
        watches: Vec::new(),
        project: None,
        columns: Vec::new(),
        shared_starts: Vec::new(),
        paths_of_templates: None,
        findings: None,
        settings: layered([&settings]).unwrap(),
        plan_tables: json!({}),
        flags: json!({}),
        models: ["", "strong", "spare", "reviewer"].map(pinned).into(),
        plan_file: None,
        source: None,
        rows: Some(RowTemplates {
            from: "j0".into(),
            max_rows: 2,
            batch_name: String::new(),
            prompt: "A row.".into(),
            name: None,
            cwd: None,
            acceptance: None,
            metadata: None,
            best_of: Default::default(),
            pick: Default::default(),
        }),
        flag_checks: Default::default(),
        chosen_sheet: None,
        shadowed_variables: Vec::new(),
        instructions: Vec::new(),
        goal: None,
        protected: Vec::new(),
        queue: (kind < 2).then(|| QueueSetup {
            root: "/p".into(),
            ..QueueSetup::default()
        }),
        managed: random.bool(),
        manager_model: None,
    };
    setup.settings.temporal.address = (random.u8(..3) == 0).then(|| "localhost:7233".into());
    setup
}
