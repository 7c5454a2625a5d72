//! Temporal's development server.

use std::{
    env,
    net::{TcpListener, TcpStream},
    process::{Child, Command, Stdio},
};

use crate::support::until;

const NO_COMMAND: &str = "these tests need the `temporal` command; .ci/test installs it and runs them";

/// Dropping it kills it, unless it is the shared one.
pub(crate) struct Server {
    pub address: String,
    child: Option<Child>,
    folder: tempfile::TempDir,
}

/// One on which nothing listens.
pub(crate) fn free_address() -> String {
    TcpListener::bind("127.0.0.1:0")
        .unwrap()
        .local_addr()
        .unwrap()
        .to_string()
}

impl Server {
    /// The one that `.ci/temporal` started, if it did.
    pub(crate) fn shared() -> Self {
        env::var("TEMPORAL_TEST_ADDRESS").map_or_else(|_| Self::own(), Self::at)
    }

    /// One that a test may kill.
    pub(crate) fn own() -> Self {
        let mut server = Self::at(free_address());
        server.start();
        server
    }

    fn at(address: String) -> Self {
        Self {
            address,
            child: None,
            folder: tempfile::tempdir().unwrap(),
        }
    }

    /// With the database that it had.
    pub(crate) fn start(&mut self) {
        let (ip, port) = self.address.split_once(':').unwrap();
        let mut command = self.command(&["server", "start-dev", "--headless", "--ip", ip, "--port", port]);
        command.args(["--dynamic-config-value", "frontend.enableServerVersionCheck=false"]);
        command.arg("--db-filename").arg(self.folder.path().join("temporal.db"));
        self.child = Some(
            command
                .stdout(Stdio::null())
                .stderr(Stdio::null())
                .spawn()
                .expect(NO_COMMAND),
        );
        until("Temporal's server answered", || {
            assert_eq!(
                self.child.as_mut().unwrap().try_wait().unwrap(),
                None,
                "Temporal's server ended"
            );
            // The command line is costly to start, so it is asked only once the port is open.
            TcpStream::connect(&self.address).is_ok()
                && self
                    .ask(&["operator", "namespace", "describe", "--namespace", "default"])
                    .is_some()
        });
    }

    pub(crate) fn kill(&mut self) {
        if let Some(mut child) = self.child.take() {
            let _ = child.kill().and_then(|()| child.wait());
        }
    }

    /// What the command line prints, if it succeeds.
    pub(crate) fn ask(&self, arguments: &[&str]) -> Option<String> {
        let output = self
            .command(arguments)
            .args(["--address", &self.address])
            .output()
            .expect(NO_COMMAND);
        output
            .status
            .success()
            .then(|| String::from_utf8(output.stdout).unwrap())
    }

    fn command(&self, arguments: &[&str]) -> Command {
        let mut command = Command::new("temporal");
        command
            .args(arguments)
            .stdin(Stdio::null())
            .env_clear()
            .env("PATH", env::var_os("PATH").unwrap());
        command
            .env("HOME", self.folder.path())
            .env("TEMPORAL_VERSION_CHECK_DISABLED", "1");
        command
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.kill();
    }
}
