//! Explains what the sandbox has refused, and names the setting that would allow it. It looks at the disk only for a
//! path that a command has complained of.

use std::{
    fmt,
    os::unix::fs::FileTypeExt,
    path::{Path, PathBuf},
};

use super::{Confinement, Decided, tool_paths};
use crate::{
    adapters::{
        files,
        sandbox::{Access, Denial, Network, Substitute, denials},
    },
    model::{Check, Destination},
};

/// Something that the sandbox refused, and what the user can do about it.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Refusal {
    /// What the sandbox refused, as a clause for the user.
    what: String,
    /// What the user can do. Of several refusals with the same remedy, only one needs to be reported.
    pub remedy: String,
}

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}; {}", self.what, self.remedy)
    }
}

/// What to tell the user about a check that reads this copy of the project.
pub(crate) fn reads_another_copy(copy: &Path) -> Refusal {
    Refusal {
        what: format!(
            "it reads {}, and not the job's tree, so it would pass whatever the job had done",
            copy.display()
        ),
        remedy: "name the project's files by relative paths".into(),
    }
}

fn refused_destination(destination: &Destination) -> Refusal {
    let entry = if destination.is_localhost() {
        Destination::new("localhost", destination.port)
    } else {
        destination.clone()
    };
    Refusal {
        what: format!("the sandbox refused a connection to {entry}"),
        remedy: format!("to allow that, add \"{entry}\" to sandbox.allow"),
    }
}

impl Confinement {
    /// The destinations that the proxy has refused since the last call.
    pub(crate) fn take_refused_destinations(&self) -> Vec<Refusal> {
        let proxy = self.0.as_ref().and_then(|decided| decided.proxy.as_ref());
        let refused = proxy.map(|proxy| proxy.take_refusals()).unwrap_or_default();
        refused.iter().map(refused_destination).collect()
    }

    /// Adds to a failed check what the sandbox refused it.
    pub(crate) fn explain_failure(&self, check: &mut Check, cwd: &Path, destinations: &[Refusal]) {
        let Some(decided) = &self.0 else { return };
        let denials = denials(&check.output);
        let refusal = decided
            .explain_a_read_of_another_copy(&check.output)
            .or_else(|| destinations.first().cloned())
            .or_else(|| denials.iter().find_map(|denial| self.explain(denial, cwd)))
            .or_else(|| {
                denials
                    .iter()
                    .find_map(|denial| decided.guess_at_the_network(&Denial(denial)))
            });
        if let Some(refusal) = refusal {
            check.detail.push_str(&format!(" ({refusal})"));
        }
    }

    /// Explains one of a command's [`denials`] to the user, if the sandbox caused it. `cwd` is the command's folder, as
    /// it is named outside the sandbox.
    pub(crate) fn explain(&self, denial: &str, cwd: &Path) -> Option<Refusal> {
        let decided = self.0.as_ref()?;
        let denial = Denial(denial);
        let paths: Vec<_> = denial.paths().iter().map(|path| decided.outside(path, cwd)).collect();
        let is_about_a_write = denial.may_be_about_a_write(decided.rules.sandbox().mechanism);
        let written = paths.first().filter(|path| match decided.commands.access(path) {
            Access::Write => false,
            // Only with mounts does a refused write have an error message of its own.
            Access::Hidden => is_about_a_write && (decided.rules.sandbox().mounts() || !path.exists()),
            _ => is_about_a_write && !denial.is_about_a_connection(),
        });
        written
            .and_then(|path| self.explain_write(path))
            .or_else(|| paths.iter().find_map(|path| decided.explain_hidden(path)))
            .or_else(|| decided.explain_port(&denial))
    }

    /// Explains a failed read of the path, if the sandbox hides it and a setting could show it.
    pub(crate) fn explain_read(&self, path: &Path) -> Option<Refusal> {
        self.0.as_ref()?.explain_hidden(path)
    }

    /// Explains a write to the path that the sandbox has refused. Returns `None` if there is no sandbox.
    pub(crate) fn explain_write(&self, path: &Path) -> Option<Refusal> {
        let decided = self.0.as_ref()?;
        let rules = &decided.rules;
        let what = format!("the sandbox refused a write to {}", path.display());
        if path.starts_with(&rules.state_folder) || path.starts_with(&rules.jobs_folder) {
            let remedy = "that belongs to pi-actors or to another job".into();
            return Some(Refusal { what, remedy });
        }
        let git = path.ancestors().find(|folder| folder.ends_with(".git"));
        let is_too_wide = |folder: &&Path| rules.home.starts_with(folder) || rules.project.starts_with(folder);
        let entry = git
            .or(path.parent().filter(|folder| !is_too_wide(folder)))
            .unwrap_or(path);
        // An entry of `sandbox.write` that does not exist would be created as a folder.
        let first = if entry == path && !path.exists() {
            "create it, and "
        } else {
            ""
        };
        let remedy = format!(
            "to allow that, {first}add {} to sandbox.write",
            decided.as_an_entry(entry)
        );
        Some(Refusal { what, remedy })
    }
}

impl Decided {
    /// The file of this machine that a command in `cwd` means by a path.
    fn outside(&self, path: &Path, cwd: &Path) -> PathBuf {
        let named = files::normal(&self.commands.inside(cwd).join(path));
        let stored = self
            .commands
            .tree
            .as_ref()
            .map_or(named.clone(), |tree| tree.outside(&named));
        let real = files::real(&stored);
        match real.strip_prefix(&self.own_home) {
            Ok(place) => self.rules.home.join(place),
            Err(_) => real,
        }
    }

    /// The path as a user would write it in the settings, in quotes.
    fn as_an_entry(&self, path: &Path) -> String {
        let entry = match (
            path.strip_prefix(&self.rules.project),
            path.strip_prefix(&self.rules.home),
        ) {
            (Ok(inside), _) => inside.to_owned(),
            (_, Ok(inside)) => Path::new("~").join(inside),
            _ => path.to_owned(),
        };
        format!("\"{}\"", entry.display())
    }

    /// Explains that the path, or the folder that it would be in, is hidden. Returns `None` if it is not, if no setting
    /// could show it, or if the job has a stand-in for it.
    fn explain_hidden(&self, path: &Path) -> Option<Refusal> {
        let rules = &self.rules;
        let is_never_shown = rules
            .private
            .iter()
            .chain(&self.other_copies)
            .any(|folder| path.starts_with(folder));
        let has_a_stand_in = matches!(self.commands.substitutes.get(path), Some(Substitute::File(_)));
        let is_hidden = |path: &Path| {
            self.commands.access(path) == Access::Hidden && !tool_paths::is_shared_tool_folder(path, &rules.home)
        };
        if !is_hidden(path) || is_never_shown || has_a_stand_in {
            return None;
        }
        let entry = self.as_an_entry(path);
        match path.metadata() {
            Ok(file) if file.file_type().is_socket() => Some(Refusal {
                what: format!("the sandbox hid the socket {}", path.display()),
                remedy: format!("to allow that, add {entry} to sandbox.read"),
            }),
            Ok(_) => Some(Refusal {
                what: format!("the sandbox hid {}", path.display()),
                remedy: format!("to show it, add {entry} to sandbox.read (or to sandbox.write)"),
            }),
            // The command may have wanted to make the file, in a folder that it could not see.
            Err(_) => {
                let folder = path.parent().filter(|folder| folder.is_dir() && is_hidden(folder))?;
                Some(Refusal {
                    what: format!("the sandbox hid {}", folder.display()),
                    remedy: format!(
                        "to show it, add {} to sandbox.write (or to sandbox.read)",
                        self.as_an_entry(folder)
                    ),
                })
            }
        }
    }

    /// Explains a failed connection to a port of this machine that had a server at the survey, and is not allowed.
    fn explain_port(&self, denial: &Denial<'_>) -> Option<Refusal> {
        if self.commands.network == Network::Machine || !denial.is_about_a_connection() {
            return None;
        }
        let listening = &self.rules.survey.ports;
        let allowed = self.rules.routes.local_ports();
        let port = denial
            .ports()
            .into_iter()
            .find(|port| listening.contains(port) && !allowed.contains(port))?;
        Some(refused_destination(&Destination::new("localhost", Some(port))))
    }

    /// Guesses that the sandbox caused a network error, since many tools do not say where they wanted to go. Being a
    /// guess, it is only reported for a check that has failed.
    fn guess_at_the_network(&self, denial: &Denial<'_>) -> Option<Refusal> {
        if self.commands.network == Network::Machine {
            None
        } else if denial.has_no_route() {
            Some(Refusal {
                what: "in the sandbox, only tools that use the proxy reach other hosts".into(),
                remedy: "for one that does not, set sandbox.network = true".into(),
            })
        } else if denial.is_about_a_connection() && denial.ports().is_empty() {
            Some(Refusal {
                what: "the sandbox keeps checks from this machine's servers".into(),
                remedy: "if it needs one, add \"localhost:PORT\" to sandbox.allow".into(),
            })
        } else {
            None
        }
    }

    /// Explains a failure whose output names a copy of the project that commands cannot read.
    fn explain_a_read_of_another_copy(&self, output: &str) -> Option<Refusal> {
        let without_state_folder = output.replace(&*self.rules.state_folder.to_string_lossy(), "");
        let is_named = |copy: &&PathBuf| without_state_folder.contains(&format!("{}/", copy.display()));
        self.other_copies
            .iter()
            .find(is_named)
            .map(|copy| reads_another_copy(copy))
    }
}
