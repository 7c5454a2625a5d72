//! Gets the pi that this version is tested with, for `doctor --install`, the demo and tests.

use std::{
    env, fs,
    path::{Path, PathBuf},
    process::{Command, Stdio},
};

use etcetera::BaseStrategy;

use crate::{
    files,
    lock::Lock,
    model::{
        Error, ErrorCode, IoContext,
        text::{tail, version},
    },
};

/// The version of pi that this version of pi-actors is tested with.
pub const PI_VERSION: &str = "1.11.0";
/// The oldest version of pi that works.
pub const OLDEST_PI: &str = "1.10.0";
/// The oldest version of Node that runs pi.
pub const OLDEST_NODE: [u32; 2] = [22, 19];
/// The major version of Node that is installed along with pi.
const NODE_VERSION: &str = "24";

/// Whether the `pi` on `PATH` runs, and is new enough for pi-actors.
pub fn pi_is_usable() -> bool {
    let asked = Command::new("pi")
        .arg("--version")
        .env("PI_OFFLINE", "1")
        .stdin(Stdio::null())
        .output();
    asked.is_ok_and(|output| version(&String::from_utf8_lossy(&output.stdout)) >= version(OLDEST_PI))
}

/// Installs [`PI_VERSION`] and a Node that can run it into the user's cache folder with npm, unless they are there
/// already. Returns the folder to put first on `PATH`. `before_download` is told where a download will go.
pub fn install_pi(before_download: impl FnOnce(&Path)) -> Result<PathBuf, Error> {
    let refusal = |cause: String| ErrorCode::Preflight.because(format!("cannot install pi {PI_VERSION}: {cause}"));
    let cache = etcetera::choose_base_strategy()
        .map_err(|cause| refusal(cause.to_string()))?
        .cache_dir();
    let prefix = cache.join(format!("pi-actors/pi-{PI_VERSION}"));
    let programs = prefix.join("node_modules/.bin");
    let receipt = prefix.join("installed");
    fs::create_dir_all(&prefix).cannot("create", &prefix)?;
    let _one_at_a_time = Lock::wait_for(&prefix.join("lock"))?;
    if receipt.exists() && programs.join("pi").exists() && has_usable_node(&programs) {
        return Ok(programs);
    }
    // npm runs a package's script only as it unpacks the package, so what an earlier try left must go.
    let packages = prefix.join("node_modules");
    files::if_present(fs::remove_file(&receipt)).cannot("remove", &receipt)?;
    files::if_present(fs::remove_dir_all(&packages)).cannot("remove", &packages)?;
    before_download(&prefix);
    let npm = Command::new("npm")
        .args([
            "install",
            "--no-audit",
            "--no-fund",
            "--save-exact",
            "--loglevel=error",
            "--prefix",
        ])
        .arg(&prefix)
        .args([
            format!("node@{NODE_VERSION}"),
            format!("@earendil-works/pi-coding-agent@{PI_VERSION}"),
        ])
        .stdin(Stdio::null())
        .output()
        .map_err(|cause| refusal(format!("npm did not start ({cause}); install Node with npm first")))?;
    if !npm.status.success() {
        return Err(refusal(format!(
            "npm failed:\n{}",
            tail(&String::from_utf8_lossy(&npm.stderr), 2000)
        )));
    }
    if !has_usable_node(&programs) {
        let [major, minor] = OLDEST_NODE;
        return Err(refusal(format!(
            "npm got no Node that runs. Its `node` package gets one through an install script, which a setting such as \
             ignore-scripts turns off. Put Node {major}.{minor} or later on PATH, or try again with \
             npm_config_ignore_scripts=false"
        )));
    }
    fs::write(&receipt, "").cannot("write", &receipt)?;
    Ok(programs)
}

/// Whether `node` is new enough for pi when this folder is first on `PATH`. It may be the user's own.
fn has_usable_node(programs: &Path) -> bool {
    let mut path = programs.as_os_str().to_owned();
    if let Some(rest) = env::var_os("PATH") {
        path.push(":");
        path.push(rest);
    }
    let asked = Command::new("node")
        .arg("--version")
        .env("PATH", path)
        .stdin(Stdio::null())
        .output();
    asked.is_ok_and(|output| version(&String::from_utf8_lossy(&output.stdout))[..] >= OLDEST_NODE[..])
}
