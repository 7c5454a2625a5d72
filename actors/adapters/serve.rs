//! How a project's `serve` is found, the calls that it takes, and a blocking way to make them.
//!
//! The protocol is that of [`socket`](crate::socket). A client's first call is `hello`, and replies come in any order.
//! A line with no `id` tells a pi session that something of its own has changed.

use std::{collections::BTreeMap, io, os::unix::net::UnixStream, path::PathBuf, time::Duration};

use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::Value;

use super::{
    artifacts::StateDir,
    lock::Lock,
    socket::{Connection, RequestLine},
};
use crate::model::{CommandLine, ErrorCode, Result};

/// The version of the protocol. It rises only with a change that an older client could not live with.
pub const PROTOCOL: u32 = 1;
/// The start of the idempotency keys of the batches that a long-lived `serve` starts.
pub const SERVED_KEY_PREFIX: &str = "serve:";
const TIMEOUT: Duration = Duration::from_secs(60);

/// The record by which clients find a project's `serve`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ServeInfo {
    /// The version of the protocol on its socket.
    pub protocol: u32,
    /// The id of its process.
    pub pid: u32,
    /// The path of its socket.
    pub socket: PathBuf,
    /// Whether this `serve` leaves when it has nothing to do.
    pub on_demand: bool,
}

/// One line from a client of `serve`.
pub type Request = RequestLine<Call>;

/// What a client can ask of `serve`.
#[derive(Debug, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case", rename_all_fields = "camelCase")]
pub enum Call {
    Hello(Hello),
    /// One of the tools that `serve` carries out. The command line uses `watcher` too.
    Tool {
        name: String,
        arguments: Value,
    },
    /// Ends the wait of the earlier call whose id is `call`. `why` is the client's reason.
    Interrupt {
        call: u64,
        why: String,
    },
    /// The session's watches and shell jobs.
    Overview,
    /// The messages that should wake the session.
    Wakes,
    /// Confirms that a wake has reached the session.
    Delivered {
        wake_id: String,
    },
    /// Tells `serve` to end. With `drain` it takes no new work and finishes what it has. Otherwise it interrupts that.
    Shutdown {
        drain: bool,
    },
}

/// A client's first call, which says who it is.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Hello {
    pub protocol: u32,
    pub project: PathBuf,
    pub environment: BTreeMap<String, String>,
    /// The client's command for notifications, if it has one.
    pub notify: Option<CommandLine>,
    /// The pi session, if the client is one.
    pub session: Option<String>,
    /// The last id that the session has seen for a shell job, so that none comes twice.
    #[serde(default)]
    pub last_id: u32,
    /// The client's `shell` settings. `None` stands for those of `serve`.
    pub shell: Option<crate::model::ShellConfig>,
}

impl Hello {
    /// The hello of a client that asks for no work.
    pub fn bare() -> Self {
        Self {
            protocol: PROTOCOL,
            project: PathBuf::new(),
            environment: BTreeMap::new(),
            notify: None,
            session: None,
            last_id: 0,
            shell: None,
        }
    }
}

impl std::fmt::Debug for Hello {
    /// Leaves out the environment, which holds keys.
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Hello")
            .field("session", &self.session)
            .finish_non_exhaustive()
    }
}

/// The `serve` of this state folder, if one is running and listening.
pub fn find(state: &StateDir) -> Option<ServeInfo> {
    let info: ServeInfo = serde_json::from_slice(&std::fs::read(state.serve_info_file()).ok()?).ok()?;
    (Lock::is_held(&state.serve_lock()) && UnixStream::connect(&info.socket).is_ok()).then_some(info)
}

/// Makes one call. With no `serve` to answer it, the error is [`ErrorCode::Stopped`].
pub fn call<T: DeserializeOwned>(state: &StateDir, hello: Hello, call: Call) -> Result<T> {
    call_in_turn(state, [Call::Hello(hello), call], TIMEOUT).map(|(_, result)| result)
}

/// Greets a `serve` that holds its lock. Returns its process id, if it answers soon and speaks our protocol.
pub fn probe(state: &StateDir) -> Result<u32> {
    call_in_turn::<Value>(state, [Call::Hello(Hello::bare())], Duration::from_secs(5)).map(|(info, _)| info.pid)
}

/// Makes the calls on one connection. Returns the `serve` that answered, and the last call's result.
fn call_in_turn<T: DeserializeOwned>(
    state: &StateDir,
    calls: impl IntoIterator<Item = Call>,
    time_limit: Duration,
) -> Result<(ServeInfo, T)> {
    let absent = |cause: &str| ErrorCode::Stopped.because(format!("`pi-actors serve` {cause}"));
    let info = find(state).ok_or_else(|| absent("is not running in this project"))?;
    let talk = || -> io::Result<Result<T>> {
        let mut connection = Connection::open(&info.socket, time_limit)?;
        let mut result = Value::Null;
        for call in calls {
            match connection.call(call)? {
                Ok(value) => result = value,
                Err(refusal) => return Ok(Err(refusal)),
            }
        }
        Ok(Ok(T::deserialize(result)?))
    };
    let result = talk().map_err(|cause| absent(&format!("did not answer: {cause}")))??;
    Ok((info, result))
}
