//! A folder that is filled again and again ends up like one that is filled once.

use std::{fs, path::Path, sync::Arc};

use serde_json::json;
use tokio_util::sync::CancellationToken;

use super::{InSource, Mirror, MirrorAction, Stamps};
use crate::{
    files,
    git::{GitContext, Repository, WorkFolder},
    process::Environment,
};

/// Mirrors the checkout into the folder and stages it. Returns its tree, and whether any copy could stay as it was.
fn fill(folder: &WorkFolder) -> (String, bool) {
    folder.begin_again().unwrap();
    let stamps = folder.sidecar_path("stamps");
    let before = Stamps::read(&stamps).unwrap().unwrap_or_default();
    let mut mirror = Mirror::new(&folder.checkout, &folder.path, before, folder.repository.git_context());
    let mut sources = Vec::new();
    mirror
        .run(&mut |path, in_source| {
            if in_source == InSource::File {
                sources.push(path.to_owned());
            }
            MirrorAction::Copy
        })
        .unwrap();
    let has_skipped = mirror.changed_files().len() < sources.len();
    let tree = folder.stage_exactly(&sources, mirror.changed_files()).unwrap();
    assert!(folder.sidecar_path("filled").exists());
    mirror.into_stamps().write(&stamps).unwrap();
    (tree, has_skipped)
}

/// Writes or removes one of a few paths, some of which are a file at one time and a folder at another.
fn change_a_file(root: &Path, random: &mut fastrand::Rng) {
    let path = root.join(random.choice(["a", "b", "c", "c/d", "e/f", "e/g"]).unwrap());
    let parent = path.parent().unwrap();
    if parent.is_file() {
        fs::remove_file(parent).unwrap();
    }
    files::remove(&path).unwrap();
    if random.u8(..4) > 0 {
        fs::create_dir_all(parent).unwrap();
        fs::write(&path, [random.lowercase() as u8]).unwrap();
    }
}

#[test]
fn a_used_folder_gets_the_tree_of_a_new_one_whatever_the_user_and_the_last_job_did() {
    let scratch = tempfile::tempdir().unwrap();
    let checkout = scratch.path().join("checkout");
    fs::create_dir(&checkout).unwrap();
    fs::write(checkout.join("never-changed"), "text").unwrap();
    let environment = Environment::from([("PATH".into(), std::env::var_os("PATH").unwrap())]);
    let limits = serde_json::from_value(json!({
        "startup": "1m", "providerSilence": "1m", "toolSilence": "1m", "timeout": "1m", "dialog": "1m", "grace": "5s",
        "repeats": 8, "command": "5m", "logSize": "1MiB",
    }))
    .unwrap();
    let git = GitContext::new(
        &Arc::new(environment),
        &limits,
        scratch.path(),
        &CancellationToken::new(),
    );
    let repository = Repository::create_private(&scratch.path().join("git"), &checkout, &git).unwrap();
    let folder = |name: &str| WorkFolder {
        repository: repository.clone(),
        checkout: checkout.clone(),
        path: scratch.path().join("trees").join(name),
        copied: Vec::new(),
    };

    let used = folder("used");
    let mut random = fastrand::Rng::with_seed(1);
    let mut round = 0;
    let mut rounds_that_skipped = 0;
    while rounds_that_skipped < 30 {
        round += 1;
        assert!(round < 1000, "the mirror copies every file each time");
        change_a_file(&checkout, &mut random);
        let (tree, has_skipped) = fill(&used);
        assert_eq!(tree, fill(&folder(&format!("new-{round}"))).0, "round {round}");
        rounds_that_skipped += u32::from(has_skipped);

        // The job changes a file, and its save takes that into the index.
        change_a_file(&used.path, &mut random);
        if random.bool() {
            used.stage_changes_to_tracked_files().unwrap();
        }
    }
}
