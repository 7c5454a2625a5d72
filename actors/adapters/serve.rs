//! The socket of `serve`: how it is found, what is said on it, and a blocking client.
//!
//! A line from a client is `{id, call}`, and its first call is `hello`. The answer is `{id, result}` or `{id, error}`,
//! in any order. A line with no `id` tells a pi session that something of its own has changed.

use std::{
    collections::BTreeMap,
    io::{self, BufRead, Write},
    os::unix::net::UnixStream,
    path::PathBuf,
    time::Duration,
};

use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::{Value, json};

use super::{artifacts::StateDir, lock::Lock};
use crate::model::{CommandLine, Error, ErrorCode, Result};

/// It rises only with a change that an older client could not live with.
pub const PROTOCOL: u32 = 1;
/// How the idempotency keys of a deployment's batches start.
pub const SERVED: &str = "serve:";
const PATIENCE: Duration = Duration::from_secs(60);

/// Where a project's `serve` is.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ServeInfo {
    /// The version of what is said on its socket.
    pub protocol: u32,
    /// Its process.
    pub pid: u32,
    /// Its socket.
    pub socket: PathBuf,
    /// Whether it leaves when it has nothing to do.
    pub on_demand: bool,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Request {
    pub id: u64,
    pub call: Call,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case", rename_all_fields = "camelCase")]
pub enum Call {
    Hello(Hello),
    /// One of the tools that `serve` carries out. The command line uses `watcher` too.
    Tool {
        name: String,
        arguments: Value,
    },
    /// Ends the wait of an earlier call.
    Interrupt {
        call: u64,
        why: String,
    },
    /// The session's watches and shell jobs.
    Overview,
    /// The messages that should wake the session.
    Wakes,
    Delivered {
        wake_id: String,
    },
    Shutdown {
        drain: bool,
    },
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Hello {
    pub protocol: u32,
    pub project: PathBuf,
    pub environment: BTreeMap<String, String>,
    pub notify: Option<CommandLine>,
    /// The pi session, if the client is one.
    pub session: Option<String>,
    /// The last id that the session has seen for a shell job, so that none comes twice.
    #[serde(default)]
    pub last_id: u32,
    /// The client's `shell` settings. Without them, those of `serve` hold.
    pub shell: Option<crate::model::ShellConfig>,
}

impl Hello {
    /// For a client that asks for no work.
    pub fn bare() -> Self {
        let (project, environment) = Default::default();
        Self {
            protocol: PROTOCOL,
            project,
            environment,
            notify: None,
            session: None,
            last_id: 0,
            shell: None,
        }
    }
}

impl std::fmt::Debug for Hello {
    /// Without the environment, which holds keys.
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Hello")
            .field("session", &self.session)
            .finish_non_exhaustive()
    }
}

/// The `serve` of this state folder, if one is running and listening.
pub fn find(state: &StateDir) -> Option<ServeInfo> {
    let info: ServeInfo = serde_json::from_slice(&std::fs::read(state.serve_card()).ok()?).ok()?;
    (Lock::is_held(&state.serve_lock()) && UnixStream::connect(&info.socket).is_ok()).then_some(info)
}

/// Makes one call. With no `serve` to answer it, the error is [`ErrorCode::Stopped`].
pub fn call<T: DeserializeOwned>(state: &StateDir, hello: Hello, call: Call) -> Result<T> {
    converse(state, [Call::Hello(hello), call], PATIENCE).map(|(_, result)| result)
}

/// For a `serve` that holds its lock: its process, if it answers soon and speaks our protocol.
pub fn probe(state: &StateDir) -> Result<u32> {
    converse::<Value>(state, [Call::Hello(Hello::bare())], Duration::from_secs(5)).map(|(info, _)| info.pid)
}

/// The last call's result.
fn converse<T: DeserializeOwned>(
    state: &StateDir,
    calls: impl IntoIterator<Item = Call>,
    patience: Duration,
) -> Result<(ServeInfo, T)> {
    let absent = |cause: &str| ErrorCode::Stopped.because(format!("`pi-actors serve` {cause}"));
    let info = find(state).ok_or_else(|| absent("is not running in this project"))?;
    let talk = || -> io::Result<Result<T>> {
        let mut socket = io::BufReader::new(UnixStream::connect(&info.socket)?);
        socket.get_ref().set_read_timeout(Some(patience))?;
        let mut result = Value::Null;
        for (id, call) in (1..).zip(calls) {
            socket
                .get_mut()
                .write_all(format!("{}\n", json!(Request { id, call })).as_bytes())?;
            let mut line = String::new();
            socket.read_line(&mut line)?;
            let mut answer: Value = serde_json::from_str(&line)?;
            if let Some(error) = answer.get("error") {
                return Ok(Err(Error::deserialize(error)?));
            }
            result = answer["result"].take();
        }
        Ok(Ok(T::deserialize(result)?))
    };
    let result = talk().map_err(|cause| absent(&format!("did not answer: {cause}")))??;
    Ok((info, result))
}
