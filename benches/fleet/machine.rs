//! What the figures were taken on: the hardware, and the versions of pi and the peers.

use std::{collections::BTreeSet, fs, process::Command};

use crate::{meter::field, support::Project};

pub(crate) struct Peer {
    program: &'static str,
    /// How its `--version` starts. moreutils has another `parallel`.
    name: &'static str,
    source: &'static str,
}

pub(crate) const XARGS: Peer = Peer {
    program: "xargs",
    name: "xargs",
    source: "Debian's findutils",
};
pub(crate) const PARALLEL: Peer = Peer {
    program: "parallel",
    name: "GNU parallel",
    source: "Debian's parallel",
};
pub(crate) const PUEUE: Peer = Peer {
    program: "pueue",
    name: "pueue",
    source: "conda-forge's pueue",
};
pub(crate) const PUEUED: Peer = Peer {
    program: "pueued",
    ..PUEUE
};

/// Fails with advice if a peer is missing.
pub(crate) fn describe<'a>(peers: impl Iterator<Item = &'a Peer>) -> Result<String, String> {
    let project = Project::new();
    let find =
        |Peer { program, name, source }: &Peer| {
            version(project.program(program)).filter(|version| version.starts_with(name)).ok_or_else(|| {
            format!("`{program}` ({name}) is not on PATH. Install it ({source} will do), or name rows that do without.")
        })
        };
    let mut versions = peers.map(find).collect::<Result<BTreeSet<_>, _>>()?;
    versions
        .extend(["pi", "node"].map(|name| format!("{name} {}", version(project.program(name)).unwrap_or_default())));
    Ok(format!(
        "{}, {} cores, {:.0} GiB, Linux {}. Load average at the start: {}.\n{}.",
        field("/proc/cpuinfo", "model name").unwrap_or_else(|| std::env::consts::ARCH.into()),
        std::thread::available_parallelism().unwrap(),
        crate::meter::mebibytes("/proc/meminfo", "MemTotal").unwrap() / 1024.0,
        fs::read_to_string("/proc/sys/kernel/osrelease").unwrap().trim(),
        fs::read_to_string("/proc/loadavg").unwrap().split(' ').next().unwrap(),
        Vec::from_iter(versions).join(", "),
    ))
}

fn version(mut program: Command) -> Option<String> {
    let said = program.arg("--version").output().ok()?.stdout;
    String::from_utf8_lossy(&said).lines().next().map(str::to_owned)
}
