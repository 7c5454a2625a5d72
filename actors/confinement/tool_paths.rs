//! Where tools keep their caches, their installations and their settings in the home folder. Whatever is not listed
//! here or found from `PATH` is not shown.

use std::{
    ffi::OsStr,
    path::{Path, PathBuf},
};

use crate::adapters::process::Environment;

/// How a job gets one of a tool's paths.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Kind {
    /// Tools must be able to write here, so the job has a folder of its own in this place.
    Own,
    /// A cache, which holds only what a tool would fetch again. The job reads the user's, and its own changes stay with
    /// it.
    Cache,
    /// An installation, which is shown as a cache is, but which no tool would fetch again by itself.
    Installed,
    /// A path that is shown read-only.
    Plain,
    /// A file that is shown less its credentials.
    Settings,
}

/// The tools' paths of each kind, relative to the home folder.
const PATHS: [(Kind, &str); 5] = [
    (
        Kind::Own,
        ".cache .config .local .local/share .local/state .local/share/pnpm .npm .cargo .rustup go .gradle .m2 .ivy2 .sbt \
         .nuget .dotnet .yarn .bun .gem .bundle .pki .conda .cache/pip .cache/uv .cache/go-build go/pkg/mod \
         .nuget/packages .yarn/berry .bun/install/cache .cache/node/corepack",
    ),
    (
        Kind::Cache,
        ".npm .cache/pip .cache/uv .cache/go-build .cache/yarn .cache/pnpm .cache/node/corepack .cache/node-gyp \
         .cache/pre-commit .cache/composer .cache/deno .cache/ccache .cache/sccache .cache/coursier .cache/pipenv \
         .cache/pdm .cache/zig .cache/golangci-lint .cache/bazelisk .cargo/registry .cargo/git go/pkg/mod .gradle/caches \
         .gradle/wrapper .m2/repository .m2/wrapper .ivy2/cache .sbt/boot .nuget/packages .yarn/berry .bun/install/cache \
         .local/share/pnpm/store",
    ),
    (
        Kind::Installed,
        ".rustup .cache/ms-playwright .cache/puppeteer .cache/Cypress .cache/pypoetry .cache/prisma .cache/torch \
         .cache/huggingface/hub .local/share/uv/python .local/share/uv/tools .local/share/pnpm/.tools \
         .local/share/virtualenvs .local/share/mise .local/share/gem/ruby .gem/ruby .gradle/jdks .conda/envs \
         Library/Caches/ms-playwright Library/Caches/Cypress Library/Caches/pypoetry",
    ),
    (
        Kind::Plain,
        ".cargo/bin .cargo/env go/bin .local/lib .local/share/pnpm/global .local/share/pnpm/nodejs .config/git/ignore \
         .config/git/attributes .tool-versions .python-version .nvmrc .gradle/init.d \
         .m2/toolchains.xml Library/Python Library/Java",
    ),
    (
        Kind::Settings,
        ".gitconfig .config/git/config .npmrc .yarnrc .yarnrc.yml .bunfig.toml .config/pnpm/rc .config/pip/pip.conf \
         .pip/pip.conf .config/uv/uv.toml .config/pypoetry/config.toml .condarc .cargo/config .cargo/config.toml \
         .config/go/env .m2/settings.xml .gradle/gradle.properties .gemrc .config/mise/config.toml",
    ),
];

/// The variables with which a user moves a tool's path, each with the path's usual place in the home folder.
const VARIABLES: [(&str, &str); 23] = [
    ("XDG_CACHE_HOME", ".cache"),
    ("XDG_CONFIG_HOME", ".config"),
    ("XDG_DATA_HOME", ".local/share"),
    ("XDG_STATE_HOME", ".local/state"),
    ("PNPM_HOME", ".local/share/pnpm"),
    ("npm_config_cache", ".npm"),
    ("NPM_CONFIG_CACHE", ".npm"),
    ("COREPACK_HOME", ".cache/node/corepack"),
    ("CARGO_HOME", ".cargo"),
    ("RUSTUP_HOME", ".rustup"),
    ("GOPATH", "go"),
    ("GOMODCACHE", "go/pkg/mod"),
    ("GOCACHE", ".cache/go-build"),
    ("GRADLE_USER_HOME", ".gradle"),
    ("NUGET_PACKAGES", ".nuget/packages"),
    ("YARN_GLOBAL_FOLDER", ".yarn/berry"),
    ("BUN_INSTALL_CACHE_DIR", ".bun/install/cache"),
    ("PIP_CACHE_DIR", ".cache/pip"),
    ("UV_CACHE_DIR", ".cache/uv"),
    ("GIT_CONFIG_GLOBAL", ".gitconfig"),
    ("NPM_CONFIG_USERCONFIG", ".npmrc"),
    ("PIP_CONFIG_FILE", ".pip/pip.conf"),
    ("UV_CONFIG_FILE", ".config/uv/uv.toml"),
];

/// One of the listed paths, as this user has it.
#[derive(Clone, Debug)]
pub(super) struct ToolPath {
    pub kind: Kind,
    /// Where the user has the path. There may be links in it.
    pub users: PathBuf,
    /// The path's place in the job's side of the home folder.
    pub place: PathBuf,
    /// The user's variable that names this very path.
    pub variable: Option<&'static str>,
}

/// A listed path that one of the user's variables has moved.
struct MovedPath<'a> {
    variable: &'static str,
    /// The usual path, relative to the home folder.
    from: &'static Path,
    /// The variable's value, which is an absolute path.
    to: &'a Path,
}

fn moved_paths(variables: &Environment) -> Vec<MovedPath<'_>> {
    let mut moved = Vec::new();
    for (variable, usual) in VARIABLES {
        if let Some(to) = variables.get(OsStr::new(variable)).map(Path::new)
            && to.is_absolute()
        {
            moved.push(MovedPath {
                variable,
                from: Path::new(usual),
                to,
            });
        }
    }
    moved
}

/// Every listed path for this user, each folder before what lies in it.
pub(super) fn all(home: &Path, variables: &Environment) -> Vec<ToolPath> {
    let moved = moved_paths(variables);
    let mut found = Vec::new();
    for (kind, paths) in PATHS {
        let mut usual_paths: Vec<_> = paths.split_whitespace().map(Path::new).collect();
        if kind == Kind::Own && cfg!(target_os = "macos") {
            usual_paths.push(Path::new("Library"));
        }
        for usual in usual_paths {
            let moved_above = moved.iter().filter(|moved| usual.starts_with(moved.from));
            let innermost = moved_above.max_by_key(|moved| moved.from.as_os_str().len());
            let mut path = ToolPath {
                kind,
                users: home.join(usual),
                place: usual.to_owned(),
                variable: None,
            };
            let is_at_the_top = kind == Kind::Own && usual.iter().count() == 1;
            if let Some(&MovedPath { variable, from, to }) = innermost {
                let rest = usual.strip_prefix(from).unwrap_or(usual);
                if to != home.join(from) {
                    // Scripts may still name the usual folder, so the job gets that too.
                    if is_at_the_top {
                        found.push(path.clone());
                    }
                    path.place = Path::new(&format!(".moved-{variable}"))
                        .join(rest)
                        .components()
                        .collect();
                }
                path.users = to.join(rest).components().collect();
                path.variable = (usual == from).then_some(variable);
            }
            // A folder of the job's own inside another one needs no place of its own, unless a variable names it.
            if kind != Kind::Own || is_at_the_top || path.variable.is_some() {
                found.push(path);
            }
        }
    }
    found.sort_by(|one, other| (&one.users, one.kind).cmp(&(&other.users, other.kind)));
    found
}

/// Whether the folder is one in which many tools keep things, so that showing it whole would show their credentials.
pub(super) fn is_shared_tool_folder(folder: &Path, home: &Path) -> bool {
    let [(_, own), ..] = PATHS;
    home.starts_with(folder) || own.split_whitespace().any(|usual| home.join(usual) == folder)
}
