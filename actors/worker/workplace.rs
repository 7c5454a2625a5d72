//! What an attempt needs of the machine before any of its commands runs: its ports, its confinement and, in a plain
//! batch, a saved checkout.

use std::path::PathBuf;

use super::{
    AttemptSpec, Host,
    confinement::{Confinement, Place},
    environment::include_for,
};
use crate::{
    adapters::{
        artifacts::AttemptDir,
        files,
        git::{NO_PUSH, Supervision, WorkFolder, git_folders},
        ports::Ports,
        process::{Environment, Launcher},
        sandbox::Access,
    },
    model::Result,
};

pub(super) struct Workplace {
    pub confinement: Confinement,
    /// In a plain batch, the saved folder that the job works in.
    pub checkout: Option<PathBuf>,
    /// What goes before each of the model's shell calls, as shell words. It may be empty.
    pub before_shell: String,
    variables: Environment,
    _ports: Ports,
}

impl Workplace {
    /// Blocks.
    pub(super) fn prepare(spec: &AttemptSpec, host: &Host, folder: &AttemptDir, git: &Supervision) -> Result<Self> {
        folder.create()?;
        let saved = host.checkout.as_ref().map(|checkout| checkout.enter(&spec.cwd, git)).transpose()?;
        let (checkout, checkouts) = saved.map(|saved| (saved.root, saved.repositories)).unzip();
        let (work, caches) = match &spec.queue {
            Some(queue) => (Some(queue.worktree.clone()), WorkFolder::caches(&queue.worktree)),
            None if !spec.is_on_the_job() => (None, host.scratch(&folder.0, None).temp.join("caches")),
            None => {
                let work = host.checkout.as_ref().map(|checkout| checkout.writable_for(&spec.cwd));
                (work, host.state.caches().join(format!("{}/{}", spec.batch, spec.slot)))
            }
        };
        let place = Place {
            writable: work.into_iter().chain([folder.0.clone()]).collect(),
            checkouts: checkouts.clone().unwrap_or_default(),
            scratch: host.scratch(&folder.0, Some(caches)),
        };
        let (confinement, ports) = (host.confine(place, Some(&spec.model.provider))?, Ports::take()?);
        let mut variables = host.env.variables.clone();
        variables.extend([
            ("PI_JOB_ID".into(), spec.job.of_job().as_str().into()),
            ("PI_JOB_ATTEMPT_ID".into(), spec.id().as_str().into()),
            ("PI_JOB_REPORT_PATH".into(), folder.report().into()),
            ("PI_JOB_INPUTS".into(), folder.inputs().into()),
            ("PI_JOB_SLOT".into(), spec.slot.to_string().into()),
            (Ports::VARIABLE.into(), ports.first.to_string().into()),
            ("PI_JOB_MASKED".into(), host.env.masked.join("=").into()),
        ]);
        // A push changes nothing in the git folder until it has reached the remote.
        let git_folders =
            checkouts.iter().flatten().filter_map(|root| git_folders(root).into_iter().find(|it| it.is_dir()));
        for git_folder in git_folders.filter(|folder| confinement.access(folder) == Some(Access::Read)) {
            files::keep(&host.state.no_push(), NO_PUSH)?;
            include_for(&mut variables, &git_folder, &host.state.no_push());
        }
        let unset = host.env.withheld.iter().flat_map(|name| ["-u", name]);
        let unset = (!host.env.withheld.is_empty()).then_some("env").into_iter().chain(unset);
        let before_shell = shlex::try_join(unset.chain(confinement.for_shell.iter().map(String::as_str)));
        let before_shell = before_shell.expect("neither a variable's name nor JSON holds a NUL");
        Ok(Self { confinement, checkout, before_shell, variables, _ports: ports })
    }

    pub(super) fn for_pi(&self, launcher: &Launcher) -> Launcher {
        Launcher { sandbox: self.confinement.for_pi.clone(), env: self.variables.clone(), ..launcher.clone() }
    }

    pub(super) fn for_commands(&self, launcher: &Launcher) -> Launcher {
        Launcher { sandbox: self.confinement.for_commands.clone(), env: self.variables.clone(), ..launcher.clone() }
    }
}
