//! A throwaway git project with a private pi, and the `pi-actors` binary to run in it.

use std::{
    collections::BTreeMap,
    env,
    ffi::OsString,
    fs, io,
    os::unix::process::CommandExt,
    path::{Path, PathBuf},
    process::{Child, Command, Stdio},
    sync::LazyLock,
    time::{Duration, Instant},
};

use nix::{
    sys::signal::{SigHandler, Signal, kill, signal},
    unistd::Pid,
};
use pi_actors::Client;
use seccompiler::{BpfProgram, SeccompAction, SeccompFilter};
use serde_json::{Value, json};

use super::{Provider, Reply, cue};

/// A value for `worker.command`.
pub const STAND_IN: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/stand-in.sh");
/// A folder for `PATH`, whose `node` answers a batch's preflight without starting pi.
const QUICK_PREFLIGHT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/quick-preflight");
const SETTINGS: &str =
    "[worker]\nmodel = \"scripted/worker\"\n[manager]\nmodel = \"scripted/manager\"\n[retry.backoffMs]\ninitial = 20\n";
/// Only a broken test waits this long.
const PATIENCE: Duration = Duration::from_secs(120);

/// A `PATH` with a usable pi on it, installed if need be.
pub fn pi_path() -> OsString {
    static PATH: LazyLock<OsString> = LazyLock::new(|| {
        let installed = (!pi_actors::pi_is_usable())
            .then(|| pi_actors::install_pi(|folder| eprintln!("installing pi into {}", folder.display())).unwrap());
        env::join_paths(
            installed
                .into_iter()
                .chain(env::split_paths(&env::var_os("PATH").unwrap())),
        )
        .unwrap()
    });
    PATH.clone()
}

/// Whether this program may save on starts of pi. A benchmark may not, since they are a part of what it measures.
fn is_test_suite() -> bool {
    let program = env::current_exe().unwrap();
    let name = program.file_name().unwrap().to_string_lossy();
    ["e2e-", "queue-", "root-", "temporal-"]
        .iter()
        .any(|suite| name.starts_with(suite))
}

/// The `pi-actors` binary that cargo has built for this test or benchmark, which lies in `deps` beside it.
pub fn binary() -> PathBuf {
    let program = env::current_exe().unwrap();
    program.ancestors().nth(2).unwrap().join("pi-actors")
}

/// The `PATH` of a new project.
fn initial_path() -> OsString {
    let mut folders: Vec<_> = env::split_paths(&pi_path()).collect();
    if is_test_suite() {
        folders.insert(0, QUICK_PREFLIGHT.into());
    }
    env::join_paths(folders).unwrap()
}

/// Creates a home folder. A test's has the lowest number that is free.
///
/// pi caches a compiled extension by its path. With a random name, each test would have it compiled again.
fn create_home() -> tempfile::TempDir {
    if !is_test_suite() {
        return tempfile::Builder::new().prefix("pi-actors-test-").tempdir().unwrap();
    }
    let mut number = 0;
    loop {
        match tempfile::Builder::new()
            .prefix(&format!("pi-actors-test-{number}"))
            .rand_bytes(0)
            .tempdir()
        {
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => number += 1,
            created => return created.unwrap(),
        }
    }
}

/// Whether this machine's sandbox has mounts.
pub fn has_namespaces() -> bool {
    static FOUND: LazyLock<bool> = LazyLock::new(|| {
        let home = tempfile::tempdir().unwrap();
        fs::create_dir_all(home.path().join("project/.git")).unwrap();
        let settings = pi_actors::Settings::new(home.path().join("project"))
            .unwrap()
            .with_environment([("HOME", home.path())]);
        // On a thread of its own, since the caller may be async.
        let finding = std::thread::spawn(|| Client::new(settings).sandbox().wait())
            .join()
            .unwrap();
        finding.unwrap().detail.starts_with("namespaces")
    });
    *FOUND
}

/// Waits until the condition holds. One that is slow to check, as when it starts a program, is checked less often.
#[track_caller]
pub fn until(what: &str, mut condition: impl FnMut() -> bool) {
    let start = Instant::now();
    loop {
        let check_began = Instant::now();
        if condition() {
            return;
        }
        assert!(start.elapsed() < PATIENCE, "it never happened that {what}");
        let pause = check_began.elapsed() * 8;
        std::thread::sleep(pause.clamp(Duration::from_millis(20), Duration::from_millis(400)));
    }
}

/// One job of a status document.
#[track_caller]
pub fn job<'a>(status: &'a Value, id: &str) -> &'a Value {
    status["jobs"]
        .as_array()
        .and_then(|jobs| jobs.iter().find(|job| job["id"] == id))
        .unwrap_or_else(|| panic!("no job {id} in {status}"))
}

pub struct Project {
    /// The git checkout.
    pub dir: PathBuf,
    /// The home folder, which holds the checkout, pi's folder and plans.
    pub home: PathBuf,
    /// The folder `~/notes`, where scripts keep their gates and what they have to tell the test. It is the only path
    /// that is added to the default sandbox.
    pub notes: PathBuf,
    pub provider: Provider,
    /// All that the binary's environment has. It holds no key, and pi is offline.
    pub env: BTreeMap<OsString, OsString>,
    /// The system calls that the binary is refused.
    refused: Vec<i64>,
    _root: tempfile::TempDir,
}

impl Default for Project {
    fn default() -> Self {
        Self::new()
    }
}

impl Project {
    pub fn new() -> Self {
        Self::named("project")
    }

    /// With its checkout at this path below the home folder.
    pub fn named(path: &str) -> Self {
        let root = create_home();
        let home = root.path().canonicalize().unwrap();
        let provider = Provider::start();
        let notes = home.join("notes");
        // Landlock cannot confine a batch that works in place, so a machine without namespaces runs most tests with no sandbox.
        let sandbox = match has_namespaces() {
            true => ("PI_ACTORS__SANDBOX__WRITE", r#"["~/notes"]"#.into()),
            false => ("PI_ACTORS__SANDBOX__ENABLED", "false".into()),
        };
        let env: [(&str, OsString); 8] = [
            sandbox,
            // The default depends on the machine's cores, and many tests count runs of the checks.
            ("PI_ACTORS__QUEUE__CHECK_PARALLEL", "1".into()),
            ("PI_ACTORS_TRUST", "1".into()),
            ("PATH", initial_path()),
            ("HOME", home.clone().into()),
            ("PI_OFFLINE", "1".into()),
            ("PI_CODING_AGENT_DIR", home.join("agent").into()),
            ("TEST_HOME", home.clone().into()),
        ];
        let project = Self {
            dir: home.join(path),
            home,
            notes,
            provider,
            env: env.map(|(name, value)| (name.into(), value)).into(),
            refused: Vec::new(),
            _root: root,
        };
        project.file("agent/models.json", project.provider.models().to_string());
        project.file("notes/initial-models.json", project.provider.models().to_string());
        project.file(".gitconfig", "[user]\nname = Test\nemail = test@example.invalid\n");

        fs::create_dir_all(&project.dir).unwrap();
        project.git(&["init", "-q", "-b", "main"]);
        project.commit("pi-actors.toml", SETTINGS);
        project
    }

    /// Removes every sandbox setting, so that jobs cannot write notes, and are confined on a machine without namespaces
    /// too. The preflight is the real one, since it has a sandbox of its own.
    pub fn with_default_sandbox(self) -> Self {
        self.without_sandbox_settings().with_real_preflight()
    }

    pub fn without_sandbox_settings(mut self) -> Self {
        self.env
            .retain(|name, _| !name.to_string_lossy().starts_with("PI_ACTORS__SANDBOX__"));
        self
    }

    /// Has every preflight start the real pi, even one whose answer `quick-preflight/node` knows.
    pub fn with_real_preflight(mut self) -> Self {
        self.env.insert("PATH".into(), pi_path());
        self
    }

    /// Puts `~/bin` first on `PATH`, for scripts that stand in for programs.
    pub fn put_bin_on_path(&mut self) {
        let path = self.env.get_mut(std::ffi::OsStr::new("PATH")).unwrap();
        *path = format!("{}/bin:{}", self.home.display(), path.display()).into();
    }

    /// As on a machine that refuses these system calls.
    pub fn refusing(mut self, calls: &[i64]) -> Self {
        self.refused = calls.into();
        self
    }

    /// For the library, with the sandbox that the binary gets from its environment.
    pub fn settings(&self) -> pi_actors::Settings {
        let sandbox = if has_namespaces() {
            "sandbox.write = ['~/notes']"
        } else {
            "sandbox.enabled = false"
        };
        pi_actors::Settings::new(&self.dir)
            .unwrap()
            .with_environment(self.env.clone())
            .with_toml(sandbox)
            .unwrap()
    }

    /// Writes a file outside the checkout, and returns its path.
    pub fn file(&self, name: &str, content: impl AsRef<[u8]>) -> String {
        put(&self.home.join(name), content.as_ref())
    }

    /// Writes a file in the checkout.
    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        put(&self.dir.join(name), content.as_ref());
    }

    #[track_caller]
    pub fn read(&self, name: impl AsRef<Path>) -> String {
        fs::read_to_string(self.dir.join(name)).unwrap()
    }

    pub fn commit(&self, name: &str, content: &str) {
        self.write(name, content);
        self.git(&["add", "--", name]);
        self.git(&["commit", "-qm", &format!("Add {name}")]);
    }

    #[track_caller]
    pub fn git(&self, arguments: &[&str]) -> String {
        let output = self.program("git").args(arguments).output().unwrap();
        assert!(
            output.status.success(),
            "git {arguments:?}: {}",
            String::from_utf8_lossy(&output.stderr)
        );
        String::from_utf8_lossy(&output.stdout).trim().to_owned()
    }

    /// An entry for `jobs` whose model gives these replies in order. `more` is a table of further keys.
    pub fn job(&self, id: &str, replies: impl Into<Vec<Reply>>, more: Value) -> Value {
        self.provider.in_order(id, replies.into());
        with(json!({"id": id, "prompt": cue(id)}), more)
    }

    /// Writes a plan file, and returns its path. `more` is a table of further keys.
    pub fn plan(&self, jobs: impl Into<Vec<Value>>, more: Value) -> String {
        self.file(
            "plan.json",
            with(json!({"batchName": "test", "jobs": jobs.into()}), more).to_string(),
        )
    }

    /// Any program, in the checkout and with the project's environment.
    pub fn program(&self, program: impl AsRef<std::ffi::OsStr>) -> Command {
        let mut command = Command::new(program);
        command
            .current_dir(&self.dir)
            .env_clear()
            .envs(&self.env)
            .stdin(Stdio::null());
        command
    }

    pub fn command(&self, arguments: &[&str]) -> Command {
        let mut command = self.program(binary());
        command.args(arguments);
        // A suite that runs under `nohup` ignores SIGHUP, and the binary would inherit that and respect it.
        // SAFETY: between fork and exec it makes one system call, which installs no handler.
        unsafe { command.pre_exec(|| Ok(signal(Signal::SIGHUP, SigHandler::SigDfl).map(drop)?)) };
        if !self.refused.is_empty() {
            let calls = self.refused.iter().map(|call| (*call, Vec::new())).collect();
            let refusal = SeccompAction::Errno(nix::libc::EPERM as u32);
            let machine = env::consts::ARCH.try_into().unwrap();
            let filter =
                BpfProgram::try_from(SeccompFilter::new(calls, SeccompAction::Allow, refusal, machine).unwrap())
                    .unwrap();
            // SAFETY: between fork and exec it makes two system calls, and allocates only if they fail.
            unsafe { command.pre_exec(move || seccompiler::apply_filter(&filter).map_err(io::Error::other)) };
        }
        command
    }

    /// Starts `pi-actors` in a process group of its own, with its output going to files.
    pub fn start(&self, arguments: &[&str]) -> Running {
        self.start_program(self.command(arguments))
    }

    /// Starts any command as [`Self::start`] does.
    pub fn start_program(&self, mut command: Command) -> Running {
        let file = || tempfile::NamedTempFile::new_in(&self.home).unwrap();
        let stdout = file();
        let stderr = file();
        let child = command
            .stdout(stdout.reopen().unwrap())
            .stderr(stderr.reopen().unwrap())
            .process_group(0)
            .spawn()
            .unwrap();
        Running { child, stdout, stderr }
    }

    /// Runs `pi-actors`, checks its exit code, and returns its stdout and stderr.
    #[track_caller]
    pub fn run(&self, arguments: &[&str], code: i32) -> (String, String) {
        self.start(arguments).ends_with(code)
    }

    #[track_caller]
    pub fn json(&self, arguments: &[&str], code: i32) -> Value {
        serde_json::from_str(&self.run(&[arguments, &["--json"]].concat(), code).0).unwrap()
    }

    /// Runs a batch of one job, `a`, and returns its row.
    #[track_caller]
    pub fn run_one(&self, replies: impl Into<Vec<Reply>>, job_keys: Value, plan_keys: Value, code: i32) -> Value {
        job(
            &self.json(
                &["run", &self.plan([self.job("a", replies, job_keys)], plan_keys)],
                code,
            ),
            "a",
        )
        .clone()
    }

    /// The newest batch's row for the job, or null while there is none.
    pub fn row(&self, id: &str) -> Value {
        let status = self.read_store(|client| match client.list().wait()?.first() {
            Some(newest) => Ok(json!(client.status(&newest.batch_id).wait()?)),
            None => Ok(Value::Null),
        });
        status["jobs"]
            .as_array()
            .into_iter()
            .flatten()
            .find(|job| job["id"] == id)
            .cloned()
            .unwrap_or_default()
    }

    /// Asks the library about the project, which is cheaper than starting the binary. An error gives null.
    pub(super) fn read_store(&self, ask: impl FnOnce(Client) -> Result<Value, pi_actors::Error> + Send) -> Value {
        let client = Client::new(
            pi_actors::Settings::new(&self.dir)
                .unwrap()
                .with_environment(self.env.clone()),
        );
        // The library blocks on a thread of its own, since the caller may be async.
        std::thread::scope(|scope| scope.spawn(|| ask(client)).join())
            .unwrap()
            .unwrap_or_default()
    }

    /// The live processes that have this project's environment, each with its command line.
    pub fn processes(&self) -> BTreeMap<i32, String> {
        let tag = format!("TEST_HOME={}", self.home.display());
        let ours = |entry: fs::DirEntry| {
            let read = |file| {
                fs::read(entry.path().join(file))
                    .ok()
                    .map(|bytes| String::from_utf8_lossy(&bytes).into_owned())
            };
            let pid = entry.file_name().to_str()?.parse().ok()?;
            read("environ")?
                .split('\0')
                .any(|variable| variable == tag)
                .then_some((pid, read("cmdline")?.replace('\0', " ").trim().to_owned()))
        };
        fs::read_dir("/proc").unwrap().flatten().filter_map(ours).collect()
    }

    #[track_caller]
    pub fn until_running(&self, command: &str) {
        until(&format!("`{command}` ran"), || {
            self.processes().values().any(|running| running == command)
        });
    }
}

impl Drop for Project {
    fn drop(&mut self) {
        // The next project gets this home folder, and must not find a process that was forked during the kill.
        loop {
            let left = self.processes();
            if left.is_empty() {
                return;
            }
            for pid in left.into_keys() {
                let _ = kill(Pid::from_raw(pid), Signal::SIGKILL);
            }
            std::thread::sleep(Duration::from_millis(5));
        }
    }
}

fn put(path: &Path, content: &[u8]) -> String {
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    fs::write(path, content).unwrap();
    path.to_str().unwrap().to_owned()
}

fn with(mut table: Value, more: Value) -> Value {
    table
        .as_object_mut()
        .unwrap()
        .extend(more.as_object().cloned().unwrap_or_default());
    table
}

/// Dropping it kills it.
pub struct Running {
    pub child: Child,
    stdout: tempfile::NamedTempFile,
    stderr: tempfile::NamedTempFile,
}

impl Running {
    pub fn signal(&self, signal: Signal) {
        kill(Pid::from_raw(self.child.id().cast_signed()), signal).unwrap();
    }

    /// Its stdout and stderr so far.
    pub fn output(&self) -> (String, String) {
        (
            fs::read_to_string(&self.stdout).unwrap(),
            fs::read_to_string(&self.stderr).unwrap(),
        )
    }

    #[track_caller]
    pub fn ends_with(mut self, code: i32) -> (String, String) {
        until("pi-actors ended", || self.child.try_wait().unwrap().is_some());
        let (stdout, stderr) = self.output();
        assert_eq!(
            self.child.wait().unwrap().code(),
            Some(code),
            "stdout:\n{stdout}\nstderr:\n{stderr}"
        );
        (stdout, stderr)
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
