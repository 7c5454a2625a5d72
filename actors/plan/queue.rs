//! What a `queue` table means for a plan: where it works, and what it asks of each job.

use std::{
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
};

use super::template;
use crate::{
    acceptance::PathPattern,
    adapters::{
        files,
        git::{Repository, root_of},
    },
    input::{locate::KeyPath, source::Fault},
    model::{Config, ErrorCode, JobKind, JobSpec, Pick, QueueConfig, QueueSetup, text::digest},
    settings::Settings,
};

/// Works out a queue's repository, its branch and the folder for its trees.
pub(super) fn locate(settings: &Settings, config: &Config, batch_name: &str) -> Result<QueueSetup, Fault> {
    let outside_git = || {
        Fault(
            KeyPath::of("queue"),
            format!(
                "a queue needs a git repository, and {} is in none; run `git init` and commit",
                settings.project.display()
            ),
        )
    };
    let root = root_of(&settings.project).ok_or_else(outside_git)?.to_owned();
    let branch = match &config.queue.branch {
        Some(branch) => branch.trim().to_owned(),
        None => {
            default_branch(&root, settings, batch_name).map_err(|error| Fault(KeyPath::of("queue"), error.message))?
        }
    };
    Ok(QueueSetup {
        project: settings.project.strip_prefix(&root).unwrap_or(Path::new("")).to_owned(),
        branch,
        worktree_dir: folder_for_jobs(settings, config),
        copied: Vec::new(),
        base: None,
        first_tip: None,
        root,
    })
}

/// The branch of a queue that names none: `pi-actors/NAME`. If a branch `pi-actors` exists, it is `pi-actors-NAME`,
/// because git cannot have both a branch and branches below its name.
fn default_branch(root: &Path, settings: &Settings, batch_name: &str) -> crate::model::Result<String> {
    let is_taken = Repository::open(root, &settings.git())?.branch("pi-actors")?.is_some();
    Ok(format!(
        "pi-actors{}{}",
        if is_taken { '-' } else { '/' },
        slug(batch_name)
    ))
}

/// The folder in which jobs get their trees. By default it is outside the project, because tools look upward for their
/// files and would find the user's own `node_modules`.
pub(crate) fn folder_for_jobs(settings: &Settings, config: &Config) -> PathBuf {
    let root = root_of(&settings.project).unwrap_or(&settings.project);

    let name = format!(
        "pi-actors/worktrees/{}-{:08x}",
        slug(&root.file_name().unwrap_or_default().to_string_lossy()),
        digest(root.as_os_str().as_bytes()) >> 32
    );

    let folder = match &config.queue.worktree_dir {
        Some(folder) => settings.path(folder),
        None => settings.state_home().join(name),
    };
    files::real(&folder)
}

/// The queue setup for the clone that a host works in, if the host's project is in a git repository.
#[cfg(feature = "temporal")]
pub(crate) fn locate_clone(settings: &Settings) -> Option<QueueSetup> {
    locate(settings, &settings.config, "").ok()
}

/// Turns a name into one that git allows in a branch.
fn slug(name: &str) -> String {
    let words: Vec<_> = name
        .split(|c: char| !c.is_alphanumeric() && c != '_')
        .filter(|word| !word.is_empty())
        .collect();
    let fits = name.chars().all(|c| c.is_alphanumeric() || "._-".contains(c))
        && !name.contains("..")
        && !name.ends_with(".lock")
        && name.trim_matches('.') == name;
    match words[..] {
        [] => "batch".into(),
        _ if fits => name.into(),
        _ => words.join("-"),
    }
}

/// Fills in the queue's `base`. Returns a warning if the queue's branch exists and is behind that base.
pub(super) fn find_base(
    queue: &mut QueueSetup,
    config: &Config,
    settings: &Settings,
) -> crate::model::Result<Option<String>> {
    let repository = Repository::open(&queue.root, &settings.git())?;
    let written = config.queue.base.trim();
    if repository.commit_named(written)?.is_none() && repository.branch(&queue.branch)?.is_none() {
        let why = format!("queue.base: `{written}` names no commit; commit something first, or mend the name");
        return Err(ErrorCode::Preflight.because(why));
    }
    queue.base = repository.ref_named(written)?;
    repository.behind_warning(&queue.branch, queue.base(&config.queue))
}

/// Refuses a `commitTemplate` with a variable that no job has. It is enough that some job has each, since a job that
/// lacks one gets the usual message.
pub(super) fn check_commit_template(config: &Config, jobs: &[JobSpec], has_rows_to_come: bool) -> Result<(), Fault> {
    if has_rows_to_come {
        return Ok(());
    }
    let template = config.queue.commit_template.as_deref().unwrap_or_default();
    for key in template::keys(template) {
        let is_known = ["id", "name", "summary"].contains(&key) || jobs.iter().any(|job| job.vars.contains_key(key));
        if !is_known {
            return Err(Fault(
                KeyPath::of("queue").key("commitTemplate"),
                format!("no job has a variable `{key}`; beside a row's own there are id, name and summary"),
            ));
        }
    }
    Ok(())
}

/// Fills in the queue's `copied`. Returns a warning for each entry of `queue.copy` that matches nothing.
pub(super) fn find_copies(queue: &mut QueueSetup, config: &Config) -> Vec<String> {
    let mut warnings = Vec::new();
    for written in &config.queue.copy {
        let pattern = PathPattern::new(written.trim().trim_end_matches('/'), &queue.root.join(&queue.project));
        let found: Vec<_> = pattern
            .find()
            .filter_map(|path| Some(path.strip_prefix(&queue.root).ok()?.to_owned()))
            .collect();
        if found.is_empty() {
            warnings.push(format!(
                "queue.copy: `{written}` matches nothing in the repository, so nothing is copied for it"
            ));
        }
        queue.copied.extend(found);
    }
    warnings
}

/// Checks that a job can run in this kind of batch. In a queue, its folder and paths must lie inside the repository,
/// and a `work` job must change something unless its contract says otherwise.
pub(super) fn admit_job(
    job: &mut JobSpec,
    queue: Option<(&QueueSetup, &QueueConfig)>,
    is_in_place: bool,
) -> Result<(), Fault> {
    let fault = |key, cause| Err(Fault(KeyPath::of(key), format!("job {}: {cause}", job.id)));
    if job.pick == Pick::Score && job.best_of.tries() > 0 && job.acceptance.score.is_none() {
        return fault(
            "pick",
            "`score` picks by the score, so its contract needs a `score`".into(),
        );
    }
    if job.pick == Pick::Review && job.best_of.tries() > 0 && job.acceptance.review.is_none() {
        return fault(
            "pick",
            "`review` picks by the reviewer's findings, so its contract needs a `review`".into(),
        );
    }
    if job
        .worker
        .as_ref()
        .is_some_and(|worker| worker.get("inPlace").is_some())
    {
        return fault(
            "worker.inPlace",
            "only a batch as a whole can work in place; set it in the plan's own `worker`".into(),
        );
    }
    if is_in_place && job.best_of.tries() > 0 {
        return fault(
            "bestOf",
            "several tries need a tree each, so they cannot work in place".into(),
        );
    }
    if queue.is_none() && job.acceptance.score.is_some() {
        return fault(
            "score",
            "a score is measured against a branch's tip, so it needs a queue; add --branch NAME".into(),
        );
    }
    let Some((queue, config)) = queue else { return Ok(()) };
    if !job.cwd.starts_with(&queue.root) {
        return fault(
            "cwd",
            format!(
                "in a queue, a job's folder must be inside the repository {}",
                queue.root.display()
            ),
        );
    }
    let allowed = config
        .allowed_paths
        .as_ref()
        .map(|paths| PathPattern::all(paths, &queue.root.join(&queue.project)));
    for written in job.acceptance.allowed_write_paths.iter().flatten() {
        let area = PathPattern::new(written, &job.cwd);
        if Path::new(written).is_absolute() || !area.lies_within(&queue.root) {
            return fault(
                "acceptance.allowedWritePaths",
                format!("`{written}` must be a relative path inside the repository, since the job works in a worktree"),
            );
        }
        if allowed
            .as_ref()
            .is_some_and(|allowed| !allowed.iter().any(|allowed| allowed.contains(&area)))
        {
            return fault(
                "acceptance.allowedWritePaths",
                format!("`{written}` is outside queue.allowedPaths; narrow the one, or widen the other"),
            );
        }
    }
    let is_outside =
        |path: &&String| Path::new(path).is_absolute() || !PathPattern::new(path, &job.cwd).lies_within(&queue.root);
    if let Some(written) = job.acceptance.protected_paths.iter().flatten().find(is_outside) {
        return fault(
            "acceptance.protectedPaths",
            format!("`{written}` must be a relative path inside the repository, since the job works in a copy of it"),
        );
    }
    if job.kind == JobKind::Work && job.acceptance.read_only != Some(true) {
        job.acceptance.require_changes.get_or_insert(true);
    }
    Ok(())
}
