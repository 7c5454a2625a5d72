//! Makes the policy for a job's commands, and from it the whole confinement of the place where they run.

use std::{
    collections::BTreeSet,
    fs,
    os::unix::fs::FileTypeExt,
    path::{Path, PathBuf},
    sync::Arc,
};

use super::{
    ConfinedProcess, Confinement, Decided, VariableChanges,
    hidden::{is_system_socket, matches},
    home::{HomeLayout, write_stand_in},
    network::{self, Connections},
    rules::{Place, SandboxRules, without_redundant_hides},
    shown::Shown,
};
use crate::{
    adapters::{
        files,
        git::{git_folders, root_of},
        listeners,
        process::ProcessTag,
        sandbox::{Access, Mechanism, Policy, Scratch, Substitute, is_among_our_sockets},
    },
    model::{ErrorCode, IoContext, NetworkAccess, Result, Size, secret::text_with_stand_ins},
};

impl SandboxRules {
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
            let tag = ProcessTag::of(&scratch.temp);
            confinement.words(ConfinedProcess::Commands, &tag)?;
            confinement.words(ConfinedProcess::Pi, &tag).map(drop)
        });
        scratch.remove();
        checked
    }

    /// Makes the confinement for one place, and starts its proxy. With no `provider`, pi gets the logins of all
    /// providers. Blocks.
    pub(crate) fn confine(&self, place: Place, provider: Option<&str>) -> Result<Confinement> {
        let sockets = self.sockets_to_hide();
        let (mut commands, mut variables) = self.policy_for_commands(&place, &sockets)?;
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
        let (mut pi, pi_variables) = self.policy_for_pi(&commands, &sockets, &own_home, provider)?;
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

    /// The Unix sockets on which the user's servers listen now. They are not part of the survey, since a server may
    /// start while a batch runs. Blocks.
    pub(super) fn sockets_to_hide(&self) -> BTreeSet<PathBuf> {
        let mut sockets = BTreeSet::new();
        if self.network == NetworkAccess::Whole {
            return sockets;
        }
        // An older Landlock hides one socket by forbidding all, so another job's server must not count.
        let folders_of_jobs = [&self.scratch_folder, &self.jobs_folder, &self.state_folder];
        for bound in listeners::unix_sockets() {
            // A socket that was bound through a descriptor has a path that means something else here.
            if bound.starts_with("/proc") {
                continue;
            }
            let socket = files::real(&bound);
            let is_ours =
                is_among_our_sockets(&socket) || folders_of_jobs.iter().any(|folder| socket.starts_with(folder));
            let is_there = socket.metadata().is_ok_and(|file| file.file_type().is_socket());
            if is_there && !is_ours && !is_system_socket(&socket) {
                sockets.insert(socket);
            }
        }
        sockets
    }

    /// The files that commands may read and write, and the variables that lead to their home folder. Blocks.
    pub(super) fn policy_for_commands(
        &self,
        place: &Place,
        sockets: &BTreeSet<PathBuf>,
    ) -> Result<(Policy, VariableChanges)> {
        let view = &place.view;
        let caches = caches_of(&place.scratch);
        self.create_missing_folders()?;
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
        self.add_path_rules(&mut policy, place);
        self.hide_what_was_found(&mut policy, &shown, sockets, &caches)?;
        let variables = HomeLayout::add_to(&mut policy, self, shown, &caches)?;
        Ok((policy, variables))
    }

    /// Creates the folders that get a rule and do not exist yet, since a rule needs its path to exist.
    fn create_missing_folders(&self) -> Result<()> {
        let in_the_state = self.private.iter().filter(|path| path.starts_with(&self.state_folder));
        for folder in in_the_state.chain([&self.pi.folder]).chain(&self.write) {
            if !folder.exists() {
                fs::create_dir_all(folder).cannot("create", folder)?;
            }
        }
        Ok(())
    }

    /// Adds the rules that come from the settings and from the place. A later rule for the same path wins.
    fn add_path_rules(&self, policy: &mut Policy, place: &Place) {
        let view = &place.view;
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
        let git_access = if is_git_open { Access::Write } else { Access::Read };

        add_rules(policy, Access::Read, [&checkout, &view.checkout, &self.pi.folder]);
        if self.hides_the_home_folder() {
            add_rules(policy, Access::Hidden, [&self.home]);
        }
        add_rules(policy, Access::Write, &place.writable);
        add_rules(policy, Access::Write, [&place.scratch.temp]);
        add_rules(policy, git_access, git);
        add_rules(policy, Access::Read, &place.kept);
        add_rules(policy, Access::Hidden, self.hide.iter().flat_map(|path| matches(path)));
        add_rules(policy, Access::Hidden, self.pi.secret_paths());
        add_rules(policy, Access::Write, &self.write);
        add_rules(
            policy,
            Access::Read,
            [&self.state_folder, &self.jobs_folder, &self.our_code_folder],
        );

        for entry in self.read.iter().filter(|entry| entry.exists()) {
            let path = files::real(entry);
            let is_private = self.private.iter().any(|folder| path.starts_with(folder));
            if policy.access(&path) == Access::Hidden && !is_private {
                policy.rules.insert(path, Access::Read);
            }
        }
        for path in self.private.iter().filter(|path| path.exists()) {
            policy.rules.insert(path.clone(), Access::Hidden);
        }
    }

    /// Whether the home folder as a whole is hidden, which it is unless an entry of the settings opens it.
    fn hides_the_home_folder(&self) -> bool {
        // Where `HOME` is `/` or `/tmp`, as in some containers, hiding it would hide the machine's own files too.
        let can_be_hidden = self.home.parent().is_some() && self.home != files::real(Path::new("/tmp"));
        let mut entries = self.read.iter().chain(&self.write);
        can_be_hidden && !entries.any(|entry| self.home.starts_with(files::real(entry)))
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

    /// Hides the `.env` files that the survey has found, and the servers' sockets.
    fn hide_what_was_found(
        &self,
        policy: &mut Policy,
        shown: &Shown,
        sockets: &BTreeSet<PathBuf>,
        caches: &Path,
    ) -> Result<()> {
        let found = self.survey.env_files.iter().chain(&shown.env_files).chain(sockets);
        for path in found.filter(|path| path.exists() && !self.opens(path)) {
            let is_writable = policy.access(path) == Access::Write;
            if !is_writable {
                policy.rules.insert(path.clone(), Access::Hidden);
            } else if path.is_file() && !matches!(self.sandbox().mechanism, Mechanism::Landlock(_)) {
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

/// Gives each path this access. A path that does not exist gets a rule only if it is to be written.
fn add_rules(policy: &mut Policy, access: Access, paths: impl IntoIterator<Item = impl AsRef<Path>>) {
    for path in paths {
        let path: &Path = path.as_ref();
        if access == Access::Write || path.exists() {
            policy.rules.insert(files::real(path), access);
        }
    }
}

/// The folder for the job's caches. If it has none that outlives the attempt, a temporary one is used.
fn caches_of(scratch: &Scratch) -> PathBuf {
    scratch.caches.clone().unwrap_or_else(|| scratch.temp.join("caches"))
}
