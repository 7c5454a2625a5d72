//! What a started process finds, and how a start fails.

use std::{fs, io, os::unix::fs::PermissionsExt, path::Path, time::Duration};

use tokio_util::sync::CancellationToken;

use super::*;

async fn run_in(folder: &Path, path: &str, words: &[&str]) -> command::CommandOutcome {
    let grace = Grace {
        period: Duration::ZERO,
        force_stop: CancellationToken::new(),
    };
    let launcher = Launcher::plain(
        folder.into(),
        [("PATH".into(), path.into())].into(),
        ProcessTag::of(folder),
        grace,
    );
    let words: Vec<_> = words.iter().map(|word| word.to_string()).collect();
    run(
        &launcher,
        &words,
        b"",
        Duration::from_secs(120),
        &CancellationToken::new(),
    )
    .await
}

#[tokio::test]
async fn a_program_is_looked_for_on_the_childs_path_from_the_childs_folder() {
    let folder = tempfile::tempdir().unwrap();
    for (name, mode) in [("locked", 0o644), ("open", 0o755)] {
        let tool = folder.path().join(name).join("tool");
        fs::create_dir(tool.parent().unwrap()).unwrap();
        // By a child, since a file that any of our processes has open for writing cannot be run.
        let write = format!("echo 'echo {name} $1' > {name}/tool");
        assert!(run_in(folder.path(), "/bin", &["sh", "-c", &write]).await.succeeded());
        fs::set_permissions(tool, fs::Permissions::from_mode(mode)).unwrap();
    }
    assert_eq!(
        run_in(folder.path(), "missing:locked:open", &["tool", "word"])
            .await
            .output,
        "open word"
    );
    for (path, kind) in [
        ("missing", io::ErrorKind::NotFound),
        ("locked:missing", io::ErrorKind::PermissionDenied),
    ] {
        let ended = run_in(folder.path(), path, &["tool"]).await.ended;
        assert!(
            matches!(&ended, Ended::NotStarted(cause) if cause.kind() == kind),
            "{ended}"
        );
    }
    let ended = run_in(&folder.path().join("gone"), "/bin", &["sh"])
        .await
        .ended
        .to_string();
    assert!(ended.contains("gone: No such file"), "{ended}");
}

#[tokio::test]
async fn a_child_is_ended_by_a_broken_pipe_and_by_sigterm() {
    for signal in ["PIPE", "TERM"] {
        let ran = run_in(Path::new("/"), "/bin", &["sh", "-c", &format!("kill -{signal} $$")]).await;
        assert!(ran.ended.to_string().contains(signal), "{ran:?}");
    }
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn only_the_childs_oom_score_is_raised() {
    let ours = || fs::read_to_string("/proc/self/oom_score_adj").unwrap();
    let before = ours();
    let theirs = run_in(Path::new("/"), "/bin", &["cat", "/proc/self/oom_score_adj"])
        .await
        .output;
    assert!(["700", "1000"].contains(&&*theirs), "{theirs}");
    assert_eq!(ours(), before);
}
