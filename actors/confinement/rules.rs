//! Reads the `sandbox` table for this machine, and makes the policy for a job's commands.

use std::{
    collections::BTreeMap,
    fs,
    path::{Path, PathBuf},
    sync::Arc,
};

use serde_json::json;

use super::{
    ConfinedProcess, Confinement, Decided, MachineSurvey, VariableChanges,
    hidden::{self, matches},
    home::{HomeLayout, write_stand_in},
    network::{self, Connections},
    pi_policy::PiNeeds,
    shown::Shown,
    survey,
};
use crate::{
    adapters::{
        files,
        git::{git_folders, root_of},
        process::{Environment, ProcessTag},
        sandbox::{Access, Mechanism, Policy, Sandbox, Scratch, Substitute},
        socket,
    },
    model::{Config, ErrorCode, IoContext, NetworkAccess, Result, Size, secret::text_with_stand_ins},
    plan::folder_for_jobs,
    proxy::{Routes, Upstreams},
    settings::{Settings, outside_paths_in_value},
    tree::View,
};

/// The `sandbox` table, as this machine reads it.
#[derive(Clone)]
pub(crate) struct SandboxRules {
    sandbox: Sandbox,
    pub(super) survey: Arc<MachineSurvey>,
    /// The entries of `sandbox.write` and, below, of `sandbox.read`. Their links are not resolved.
    write: Vec<PathBuf>,
    read: Vec<PathBuf>,
    /// The paths to hide. The last name of one may still end in `*`.
    pub(super) hide: Vec<PathBuf>,
    /// The paths that the settings' commands and variables name, and the programs that they run.
    named: Vec<PathBuf>,
    programs: Vec<PathBuf>,
    pub(super) network: NetworkAccess,
    pub(super) routes: Arc<Routes>,
    pub(super) project: PathBuf,
    /// The state folder and the jobs' folders, which no setting opens.
    pub(super) ours: [PathBuf; 2],
    /// The folders of ours that jobs may not even read: copies of the user's files, other jobs' caches, and the record
    /// of trust.
    pub(super) private: [PathBuf; 4],
    pub(super) home: PathBuf,
    pub(super) pi: PiNeeds,
    pub(super) variables: Arc<Environment>,
}

/// Where one attempt, or one run of a queue's checks, works.
pub(crate) struct Place {
    pub view: View,
    pub writable: Vec<PathBuf>,
    pub scratch: Scratch,
    /// The paths that the user's words for the job name.
    pub named: Vec<PathBuf>,
    /// The files in the job's folder that it may not change.
    pub kept: Vec<PathBuf>,
    /// A port that the job will not use.
    pub spare_port: u16,
}

impl Place {
    /// The place for a command that has no folder to work in.
    pub(crate) fn nowhere(scratch: Scratch) -> Self {
        Self {
            view: View::default(),
            writable: Vec::new(),
            scratch,
            named: Vec::new(),
            kept: Vec::new(),
            spare_port: 3128,
        }
    }
}

impl SandboxRules {
    /// Reads the rules from the settings, or returns `None` if the sandbox is off. `variables` are pi's.
    pub(crate) fn of(
        settings: &Settings,
        survey: &Arc<MachineSurvey>,
        config: &Config,
        variables: &Environment,
    ) -> Result<Option<Self>> {
        let table = &config.sandbox;
        let refusal = |message: String| ErrorCode::Settings.because(message);
        if !table.enabled && table.network == NetworkAccess::None {
            return Err(refusal(
                "sandbox.network = false needs the sandbox, which is off; leave one of the two out".into(),
            ));
        } else if !table.enabled {
            return Ok(None);
        }
        let path = |written: &str| settings.path_with_variable(written.trim());
        let paths = |list: &[String]| -> Vec<_> { list.iter().filter_map(|written| path(written)).collect() };
        let state = settings.state_dir();
        let write = paths(&table.write);
        let ours = [state.0.clone(), folder_for_jobs(settings, config)];
        for path in write.iter().map(|path| files::real(path)) {
            if let Some(ours) = ours.iter().find(|ours| path.starts_with(ours)) {
                let path = path.display();
                let ours = ours.display();
                return Err(refusal(format!(
                    "sandbox.write: {path} is in {ours}, where no job may write; leave it out"
                )));
            }
        }
        let mut hide = paths(&table.hide);
        for list in [hidden::CREDENTIALS, hidden::SOCKETS] {
            hide.extend(list.split_whitespace().filter_map(path));
        }
        let keys = [&config.temporal.api_key_file, &config.temporal.tls_key];
        hide.extend(keys.into_iter().flatten().map(|file| settings.path(file)));
        hide.push(socket::socket_folders_glob());

        let queue = &config.queue;
        let worker = &config.worker;
        let own_variables = worker
            .env
            .keys()
            .filter_map(|name| variables.get(std::ffi::OsStr::new(name))?.to_str());
        let commands = json!([
            queue.prepare,
            queue.setup,
            queue.checks,
            worker.command,
            Vec::from_iter(own_variables)
        ]);
        let programs = worker.command.iter().take(1).chain(&config.worker_extensions.include);
        let trust = files::real(&settings.trust_folder());
        Ok(Some(Self {
            sandbox: Sandbox::find(table.mechanism)?,
            survey: Arc::clone(survey),
            write,
            read: paths(&table.read),
            hide,
            named: outside_paths_in_value(&commands)
                .iter()
                .map(|it| settings.path(it))
                .collect(),
            programs: programs.map(|program| settings.path(program)).collect(),
            network: table.network,
            routes: Arc::new(routes(config, survey, variables)?),
            project: settings.project.clone(),
            ours,
            private: [state.saved_checkouts(), state.layers(), state.caches(), trust],
            home: survey.home.clone(),
            pi: PiNeeds::of(settings, config, variables),
            variables: Arc::new(variables.clone()),
        }))
    }

    pub(crate) fn sandbox(&self) -> &Sandbox {
        &self.sandbox
    }

    /// Whether each job and each check has a loopback that no other shares.
    pub(crate) fn gives_a_loopback_of_its_own(&self) -> bool {
        self.sandbox.mounts() && self.network != NetworkAccess::Whole
    }

    /// Whether `sandbox.read` or `sandbox.write` has an entry for this very path. Blocks.
    pub(super) fn opens(&self, path: &Path) -> bool {
        self.read
            .iter()
            .chain(&self.write)
            .any(|entry| files::real(entry) == path)
    }

    /// The entries of `sandbox.read`, with the links in their folders followed. Blocks.
    pub(crate) fn opened_files(&self) -> Vec<PathBuf> {
        let in_its_real_folder = |path: &PathBuf| Some(files::real(path.parent()?).join(path.file_name()?));
        self.read.iter().filter_map(in_its_real_folder).collect()
    }

    /// The text of a file of settings as jobs get it: with no credentials, and with no proxy unless they have the whole
    /// network.
    pub(super) fn without_credentials(&self, settings: &str) -> String {
        survey::without_credentials(settings, self.network != NetworkAccess::Whole)
    }

    /// The paths that a tree has no copy of: those that jobs may not read, and those that they must find as they really
    /// are. Blocks.
    pub(crate) fn hidden_and_passthrough_paths(&self) -> (Vec<PathBuf>, Vec<PathBuf>) {
        let mut hidden: Vec<_> = self
            .hide
            .iter()
            .flat_map(|path| matches(path))
            .map(|it| files::real(&it))
            .collect();
        hidden.retain(|path| !self.read.iter().any(|entry| files::real(entry) == *path));
        let mut real: Vec<_> = self.write.iter().map(|path| files::real(path)).collect();
        hidden.push(self.pi.folder.clone());
        real.push(self.pi.folder.clone());
        (hidden, real)
    }

    /// Checks that the sandbox can be set up with these rules, before any job starts. `in_place` has the checkouts that
    /// jobs work in, or is `None` if they have trees of their own. Blocks.
    pub(crate) fn check(&self, in_place: Option<Vec<PathBuf>>, scratch: Scratch) -> Result<()> {
        let git = git_folders(root_of(&self.project).unwrap_or(&self.project));
        let opens_git = |path: &PathBuf| in_place.is_none() && git.iter().any(|folder| path.starts_with(folder));
        if let Some(path) = self.write.iter().map(|path| files::real(path)).find(opens_git) {
            return Err(ErrorCode::Settings.because(format!(
                "sandbox.write: {} is the project's git folder, and a queue's jobs have their own; leave it out",
                path.display()
            )));
        }
        let mut place = Place::nowhere(scratch.clone());
        place.writable = in_place.unwrap_or_default();
        place.view.repositories.clone_from(&place.writable);
        let checked = self.confine(place, None).and_then(|confinement| {
            let mark = ProcessTag::of(&scratch.temp);
            confinement.words(ConfinedProcess::Commands, &mark)?;
            confinement.words(ConfinedProcess::Pi, &mark).map(drop)
        });
        scratch.remove();
        checked
    }

    /// Makes the confinement for one place, and starts its proxy. With no `provider`, pi gets the logins of all
    /// providers. Blocks.
    pub(crate) fn confine(&self, place: Place, provider: Option<&str>) -> Result<Confinement> {
        let (mut commands, mut variables) = self.policy_for_commands(&place)?;
        let Connections {
            network,
            keeper,
            proxy,
            proxy_port,
        } = self
            .connect(&place.scratch, place.spare_port)
            .cannot("start the proxy for", &place.scratch.temp)?;
        commands.network = network;
        commands.keeper = keeper;
        network::point_tools_to_proxy(&mut variables, &self.variables, proxy_port);
        let own_home = super::own_home(&caches_of(&place.scratch));
        // pi itself may need the checkout, where the user's own extensions can lie.
        let (mut pi, pi_variables) = self.policy_for_pi(&commands, &own_home, provider)?;
        for copy in place.view.other_copies.iter().filter(|copy| copy.exists()) {
            commands.rules.insert(files::real(copy), Access::Hidden);
        }
        for policy in [&mut pi, &mut commands] {
            policy.rules = without_redundant_hides(std::mem::take(&mut policy.rules));
        }
        Ok(Confinement(Some(Arc::new(Decided {
            rules: self.clone(),
            shell: self.policy_for_the_shell(&commands, &pi, &place.view),
            pi,
            commands,
            pi_variables,
            variables,
            own_home,
            other_copies: place.view.other_copies,
            proxy,
        }))))
    }

    /// The files that commands may read and write, and the variables that lead to their home folder. Blocks.
    pub(super) fn policy_for_commands(&self, place: &Place) -> Result<(Policy, VariableChanges)> {
        let view = &place.view;
        let caches = caches_of(&place.scratch);
        let in_the_state = self.private.iter().filter(|path| path.starts_with(&self.ours[0]));
        for missing in in_the_state
            .chain([&self.pi.folder])
            .chain(&self.write)
            .filter(|it| !it.exists())
        {
            fs::create_dir_all(missing).cannot("create", missing)?;
        }
        place.scratch.create().cannot("create", &place.scratch.temp)?;
        let shown = self.shown_paths(place);
        let mut policy = Policy {
            scratch: Some(Scratch {
                caches: Some(caches.clone()),
                ..place.scratch.clone()
            }),
            tree: view.mount.clone(),
            ..Policy::default()
        };
        let checkout = root_of(&self.project).filter(|root| !self.home.starts_with(root));
        let checkout = checkout.unwrap_or(&self.project).to_owned();
        let git = view
            .repositories
            .iter()
            .chain([&checkout])
            .flat_map(|root| git_folders(root));
        let git: Vec<_> = git.map(|folder| files::real(&folder)).collect();
        // Opening a checkout's `.git` also opens the other git folders that it stands for.
        let is_git_open = self.write.iter().any(|path| git.contains(&files::real(path)));
        // Where `HOME` is `/` or `/tmp`, as in some containers, hiding it would hide the machine's own files too.
        let can_close = self.home.parent().is_some() && self.home != files::real(Path::new("/tmp"));
        let is_home_opened = self
            .read
            .iter()
            .chain(&self.write)
            .any(|it| self.home.starts_with(files::real(it)));

        // A later rule for the same path wins.
        let mut add = |access: Access, paths: Vec<PathBuf>| {
            for path in paths
                .into_iter()
                .filter(|path| access == Access::Write || path.exists())
            {
                policy.rules.insert(files::real(&path), access);
            }
        };
        add(
            Access::Read,
            vec![checkout, view.checkout.clone(), self.pi.folder.clone()],
        );
        add(
            Access::Hidden,
            Vec::from_iter((can_close && !is_home_opened).then(|| self.home.clone())),
        );
        add(
            Access::Write,
            [&place.writable[..], std::slice::from_ref(&place.scratch.temp)].concat(),
        );
        add(if is_git_open { Access::Write } else { Access::Read }, git);
        add(Access::Read, place.kept.clone());
        add(
            Access::Hidden,
            self.hide.iter().flat_map(|path| matches(path)).collect(),
        );
        add(Access::Hidden, self.pi.secret_paths());
        add(Access::Write, self.write.clone());
        add(Access::Read, self.ours.to_vec());
        for path in self
            .read
            .iter()
            .filter(|path| path.exists())
            .map(|path| files::real(path))
        {
            if policy.access(&path) == Access::Hidden && !self.private.iter().any(|it| path.starts_with(it)) {
                policy.rules.insert(path, Access::Read);
            }
        }
        for path in self.private.iter().filter(|path| path.exists()) {
            policy.rules.insert(path.clone(), Access::Hidden);
        }
        self.hide_what_was_found(&mut policy, &shown, &caches)?;
        let variables = HomeLayout::add_to(&mut policy, self, shown, &caches)?;
        Ok((policy, variables))
    }

    /// What the survey found to show, and the paths and programs that the settings and the job name.
    fn shown_paths(&self, place: &Place) -> Shown {
        let mut shown = self.survey.shown.clone();
        for program in &self.programs {
            shown.add_program(program);
        }
        for path in self.named.iter().chain(&place.named) {
            match shown.add(path) {
                Some(real) if real.ends_with("bin") => shown.add_programs(&real),
                _ => {}
            }
        }
        for path in self.read.iter().chain(&self.write).chain(&self.pi.paths) {
            shown.follow(path);
        }
        shown
    }

    /// Hides the `.env` files and the servers' sockets that the survey has found.
    fn hide_what_was_found(&self, policy: &mut Policy, shown: &Shown, caches: &Path) -> Result<()> {
        let env_files = self.survey.env_files.iter().chain(&shown.env_files);
        let sockets = self
            .survey
            .sockets
            .iter()
            .filter(|_| self.network != NetworkAccess::Whole);
        for path in env_files
            .chain(sockets)
            .filter(|path| path.exists() && !self.opens(path))
        {
            let is_writable = policy.access(path) == Access::Write;
            if !is_writable {
                policy.rules.insert(path.clone(), Access::Hidden);
            } else if path.is_file() && !matches!(self.sandbox.mechanism, Mechanism::Landlock(_)) {
                // A job that works in place has no tree to hold the stand-ins.
                let real = files::read_regular_file(path, Size(1 << 20)).unwrap_or_default();
                let real = encoding_rs::UTF_8.decode(&real).0;
                let text = text_with_stand_ins(&real);
                if text != real {
                    policy.rules.insert(path.clone(), Access::Hidden);
                    let copy = write_stand_in(caches, path, &text)?;
                    policy.substitutes.insert(path.clone(), Substitute::File(copy));
                }
            }
        }
        Ok(())
    }
}

/// The folder for the job's caches. If it has none that outlives the attempt, a temporary one is used.
fn caches_of(scratch: &Scratch) -> PathBuf {
    scratch.caches.clone().unwrap_or_else(|| scratch.temp.join("caches"))
}

/// Where the proxy lets jobs go under these settings.
fn routes(config: &Config, survey: &MachineSurvey, variables: &Environment) -> Result<Routes> {
    let mut routes = Routes::default();
    if config.sandbox.network == NetworkAccess::Whole {
        return Ok(routes);
    }
    routes.allowed.clone_from(&config.sandbox.allow);
    routes.upstreams = Upstreams::of(
        variables,
        survey.proxy.as_deref(),
        survey.hosts_without_proxy.as_deref(),
    )?;
    if config.sandbox.network == NetworkAccess::Public {
        routes.reaches_public_addresses = true;
        routes.allowed.extend(survey.mirrors.iter().cloned());
        routes.allowed.extend(survey::mirrors_in_variables(variables));
    }
    Ok(routes)
}

/// Drops each rule that hides a path inside a hidden folder, since it would make the path's name show there.
pub(super) fn without_redundant_hides(rules: BTreeMap<PathBuf, Access>) -> BTreeMap<PathBuf, Access> {
    let mut kept = Policy::default();
    for (path, access) in rules {
        if access != Access::Hidden || kept.access(&path) != Access::Hidden {
            kept.rules.insert(path, access);
        }
    }
    kept.rules
}
