//! Finds what in the home folder the user's programs and pi need: by `PATH`, by the toolchains' variables, and by
//! links.

use std::{ffi::OsStr, path::PathBuf};

use super::{Survey, read_settings};
use crate::{
    adapters::pi,
    confinement::{
        pi_needs::{PI_KEYS, PI_SESSIONS, is_a_copy_of_keys},
        shown::entries,
        tool_paths,
    },
    model::Config,
    settings::outside_paths_in_text,
};

/// The variables that name a toolchain, a library or a certificate, or a list of them.
const VARIABLES: &str = "JAVA_HOME JDK_HOME M2_HOME MAVEN_HOME GRADLE_HOME SDKMAN_CANDIDATES_DIR ANDROID_HOME \
    ANDROID_SDK_ROOT GOROOT NVM_DIR VOLTA_HOME FNM_DIR NODE_PATH PYENV_ROOT VIRTUAL_ENV CONDA_PREFIX PYTHONPATH \
    PYTHONUSERBASE UV_PYTHON_INSTALL_DIR UV_PROJECT_ENVIRONMENT RBENV_ROOT GEM_HOME GEM_PATH ASDF_DIR ASDF_DATA_DIR \
    MISE_DATA_DIR DOTNET_ROOT PERL5LIB CLASSPATH LD_LIBRARY_PATH LIBRARY_PATH CPATH PKG_CONFIG_PATH CMAKE_PREFIX_PATH \
    CUDA_HOME PLAYWRIGHT_BROWSERS_PATH PUPPETEER_CACHE_DIR CARGO_TARGET_DIR NODE_EXTRA_CA_CERTS SSL_CERT_FILE SSL_CERT_DIR \
    AWS_CA_BUNDLE CURL_CA_BUNDLE REQUESTS_CA_BUNDLE GIT_SSL_CAINFO PIP_CERT PIP_FIND_LINKS UV_FIND_LINKS";
/// The context files that pi reads in each folder above the job's.
const CONTEXT_FILES: [&str; 3] = ["AGENTS.md", "CLAUDE.md", ".agents/skills"];
/// The variables with which people name their own projects as libraries.
const LISTS_OF_SOURCES: [&str; 5] = ["PYTHONPATH", "NODE_PATH", "PERL5LIB", "CLASSPATH", "CPATH"];

impl Survey<'_> {
    /// The absolute paths in a variable that is written as `PATH` is.
    fn paths_in(&self, variable: &str) -> Vec<PathBuf> {
        let value = self.settings.environment.get(OsStr::new(variable));
        let paths = value.into_iter().flat_map(std::env::split_paths);
        paths.filter(|path| path.is_absolute()).collect()
    }

    /// Shows the toolchains that `PATH` and other variables name, this program, and what pi reads.
    pub(super) fn look_at_toolchains(&mut self, config: &Config) {
        for folder in self.paths_in("PATH") {
            self.found.shown.add_programs(&folder);
        }
        for variable in VARIABLES.split_whitespace() {
            for path in self.paths_in(variable) {
                if !tool_paths::is_shared_tool_folder(&path, &self.found.home) {
                    if LISTS_OF_SOURCES.contains(&variable) {
                        self.found.shown.add_sources(&path);
                    }
                    self.found.shown.add(&path);
                    self.found.shown.add_programs(&path.join("bin"));
                }
            }
        }
        // The model's shell starts this program again, to be confined a second time.
        if let Ok(program) = std::env::current_exe() {
            self.found.shown.add(&program);
        }
        self.look_at_pi(config);
    }

    /// Shows pi's settings, skills and context files. People keep those among their dotfiles and link to them, so the
    /// links are followed.
    fn look_at_pi(&mut self, config: &Config) {
        let settings = self.settings;
        let moved = config.worker.env.get("PI_CODING_AGENT_DIR").cloned().flatten();
        let variable = |name: &OsStr| moved.map(Into::into).or(settings.environment.get(name).cloned());
        let folder = settings.path(pi::pi_config_folder(variable, &settings.path("~")));
        let mut needed = entries(&folder);
        needed.retain(|entry| {
            let is_private = PI_KEYS.iter().chain([&PI_SESSIONS]).any(|name| entry.ends_with(name));
            !is_private && !is_a_copy_of_keys(entry)
        });
        for above in settings.project.ancestors().skip(1).chain([self.found.home.as_path()]) {
            needed.extend(CONTEXT_FILES.map(|name| above.join(name)));
        }
        let own_settings = read_settings(&folder.join("settings.json")).unwrap_or_default();
        needed.extend(
            outside_paths_in_text(&own_settings)
                .iter()
                .map(|written| settings.path_from(&folder, written)),
        );
        for path in needed {
            self.found.shown.add(&path);
            for link in entries(&path).into_iter().filter(|entry| entry.is_symlink()) {
                self.found.shown.add(&link);
            }
        }
    }
}
