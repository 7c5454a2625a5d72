//! The Unix sockets of supervisors and of `serve`, which answer this user alone, and the one protocol on both.
//!
//! A request is a JSON line `{id, call}`, and its reply is a line `{id, result}` or `{id, error}`. The two kinds of
//! socket differ only in their calls. A supervisor takes one [`Request`] on each connection, and `serve` takes any number
//! of [`Call`](crate::serve::Call)s.

use std::{
    fs,
    io::{self, BufRead, BufReader, Write},
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    time::Duration,
};

use futures_util::StreamExt;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::{
    io::AsyncWriteExt,
    net::{UnixListener, UnixStream},
    task::{JoinHandle, spawn_local},
    time::timeout,
};
use tokio_util::codec::{FramedRead, LinesCodec};

use super::process::is_confined;
use crate::{
    files,
    model::{BatchId, Error, ErrorCode, IoContext, JobId, Result, Size},
    sandbox::{SOCKET_FOLDER_PREFIX, is_among_our_sockets},
};

/// The size of the largest request.
pub const LONGEST_LINE: Size = Size(8 << 20);
const TIMEOUT: Duration = Duration::from_secs(10);

/// The call that a supervisor's socket takes: something to ask of one of its batches.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Request {
    pub batch: BatchId,
    pub ask: LiveRequest,
}

/// What only a running batch can be asked.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum LiveRequest {
    /// Tells the batch to apply its stored controls.
    Nudge,
    /// Passes a message on to a job that is running.
    Steer { job: JobId, text: String },
    /// Answers the dialog that a running job has open.
    AnswerDialog { job: JobId, text: String },
    /// Lays this table of settings, which has keys of `budget` alone, over the batch's.
    ChangeBudget(serde_json::Value),
}

/// One line from a client: a call, and the id that its reply will repeat.
#[derive(Debug, Serialize, Deserialize)]
pub struct RequestLine<Call> {
    pub id: u64,
    pub call: Call,
}

/// The part of a reply that a client with one call at a time needs.
#[derive(Deserialize)]
struct ReplyLine {
    #[serde(default)]
    result: Value,
    error: Option<Error>,
}

/// A blocking client of either kind of socket. It makes one call at a time, and needs no async runtime.
pub(crate) struct Connection {
    stream: BufReader<std::os::unix::net::UnixStream>,
    last_id: u64,
}

impl Connection {
    /// Connects to the socket. Each later read or write fails after `timeout`.
    pub(crate) fn open(path: &Path, timeout: Duration) -> io::Result<Self> {
        let stream = std::os::unix::net::UnixStream::connect(path)?;
        stream.set_read_timeout(Some(timeout))?;
        stream.set_write_timeout(Some(timeout))?;
        Ok(Self {
            stream: BufReader::new(stream),
            last_id: 0,
        })
    }

    /// Makes one call. The outer error means that the other side was not reached, and the inner one is its refusal.
    pub(crate) fn call(&mut self, call: impl Serialize) -> io::Result<Result<Value>> {
        self.last_id += 1;
        let request = serde_json::to_string(&RequestLine { id: self.last_id, call })?;
        self.stream.get_mut().write_all(format!("{request}\n").as_bytes())?;
        let mut line = String::new();
        self.stream.read_line(&mut line)?;
        let reply: ReplyLine = serde_json::from_str(&line)?;
        Ok(match reply.error {
            Some(error) => Err(error),
            None => Ok(reply.result),
        })
    }
}

/// A socket that is being listened on. Dropping it closes the socket and removes its file.
pub struct Listener {
    pub path: PathBuf,
    accepting: JoinHandle<()>,
    _folder: tempfile::TempDir,
}

impl Listener {
    /// Listens as a supervisor, and answers each request with what `serve` gives.
    pub fn start<F>(serve: impl Fn(Request) -> F + Clone + 'static) -> Result<Self>
    where
        F: Future<Output = Result<()>> + 'static,
    {
        Self::accepting(move |client| {
            spawn_local(timeout(TIMEOUT, answer_one_request(client, serve.clone())));
        })
    }

    /// Listens, and hands each connection of this user to `take`, unless it comes from inside a sandbox.
    pub fn accepting(take: impl Fn(UnixStream) + 'static) -> Result<Self> {
        let parent = own_sockets_folder();
        let folder = files::create_private_folder(&parent).and_then(|()| {
            let private = fs::Permissions::from_mode(0o700);
            tempfile::Builder::new()
                .prefix("")
                .permissions(private)
                .tempdir_in(&parent)
        });
        let folder = folder.cannot("make a folder for the socket in", &parent)?;
        let path = folder.path().join("socket");
        let listener = UnixListener::bind(&path).cannot("listen on", &path)?;
        fs::set_permissions(&path, fs::Permissions::from_mode(0o600)).cannot("protect", &path)?;
        let accepting = spawn_local(async move {
            loop {
                match listener.accept().await {
                    Ok((client, _)) if is_trusted_peer(&client) => take(client),
                    Ok(_) => {}
                    // Out of file descriptors, for now.
                    Err(_) => tokio::time::sleep(Duration::from_millis(100)).await,
                }
            }
        });
        Ok(Self {
            path,
            accepting,
            _folder: folder,
        })
    }
}

/// Whether the client is a process of this user's, outside any sandbox.
fn is_trusted_peer(client: &UnixStream) -> bool {
    let Ok(peer) = client.peer_cred() else { return false };
    peer.uid() == nix::unistd::geteuid().as_raw() && !peer.pid().is_some_and(is_confined)
}

/// The temporary folder for our sockets. A socket's path is limited to about 100 bytes, so it cannot lie in the project.
fn temp_folder() -> PathBuf {
    let temp = std::env::temp_dir();
    if temp.as_os_str().len() < 60 {
        temp
    } else {
        "/tmp".into()
    }
}

/// The folder that holds all of this user's sockets. One rule of the sandbox hides them all, with those that killed
/// supervisors have left.
fn own_sockets_folder() -> PathBuf {
    temp_folder().join(format!("{SOCKET_FOLDER_PREFIX}{}", nix::unistd::geteuid()))
}

/// The folders of every user's sockets, as `sandbox.hide` would name them.
pub fn socket_folders_glob() -> PathBuf {
    temp_folder().join(format!("{SOCKET_FOLDER_PREFIX}*"))
}

impl Drop for Listener {
    fn drop(&mut self) {
        self.accepting.abort();
    }
}

/// Reads one request, and writes its reply.
async fn answer_one_request<F: Future<Output = Result<()>>>(
    mut client: UnixStream,
    serve: impl Fn(Request) -> F,
) -> io::Result<()> {
    let line = FramedRead::new(&mut client, LinesCodec::new_with_max_length(LONGEST_LINE.0 as usize))
        .next()
        .await;
    let line = line.transpose().map_err(io::Error::other);
    let reply = match line.and_then(|line| Ok(serde_json::from_str(&line.unwrap_or_default())?)) {
        Ok(RequestLine { id, call }) => match serve(call).await {
            Ok(()) => json!({"id": id, "result": null}),
            Err(error) => json!({"id": id, "error": error}),
        },
        Err(cause) => {
            let error =
                ErrorCode::Usage.because(format!("a request is one JSON line of at most {LONGEST_LINE}: {cause}"));
            json!({"error": error})
        }
    };
    client.write_all(format!("{reply}\n").as_bytes()).await
}

/// Makes one call to a supervisor. The outer error means that the supervisor was not reached, and the inner one is its
/// refusal.
pub fn call(path: &Path, request: &Request) -> io::Result<Result<()>> {
    let reply = Connection::open(path, TIMEOUT)?.call(request)?;
    Ok(reply.map(drop))
}

/// Removes the socket that a killed supervisor left. A socket that still answers is someone's, and stays.
pub fn remove_if_dead(path: &Path) {
    let refused = std::os::unix::net::UnixStream::connect(path)
        .is_err_and(|error| error.kind() == io::ErrorKind::ConnectionRefused);
    if refused && let Some(folder) = path.parent().filter(|folder| is_among_our_sockets(folder)) {
        let _ = fs::remove_file(path).and_then(|()| fs::remove_dir(folder));
    }
}

#[cfg(test)]
mod tests {
    use tokio::io::AsyncReadExt;

    use super::*;

    async fn refusal(sent: &[u8]) -> Option<String> {
        let (mut client, server) = UnixStream::pair().unwrap();
        let talk = async {
            client.write_all(sent).await.unwrap();
            let mut answer = String::new();
            client.read_to_string(&mut answer).await.unwrap();
            serde_json::from_str::<ReplyLine>(&answer).unwrap()
        };
        let (response, attended) = tokio::join!(talk, answer_one_request(server, |_| async { Ok(()) }));
        attended.unwrap();
        response.error.map(|error| error.message)
    }

    #[tokio::test]
    async fn a_line_that_is_too_long_or_no_request_is_answered_with_the_limit() {
        assert_eq!(
            refusal(b"{\"id\": 1, \"call\": {\"batch\": \"b\", \"ask\": \"nudge\"}}\n").await,
            None
        );
        for line in [
            b"{}\n".to_vec(),
            b"\xff\n".to_vec(),
            vec![b' '; LONGEST_LINE.0 as usize + 1],
        ] {
            assert!(
                refusal(&line)
                    .await
                    .unwrap()
                    .contains("one JSON line of at most 8.0 MiB")
            );
        }
    }
}
