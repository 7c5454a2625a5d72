//! A supervisor's socket: one JSON line in, one JSON line out, for this user alone.

use std::{
    fs,
    io::{self, BufRead, Read, Write},
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    time::Duration,
};

use futures_util::StreamExt;
use serde::{Deserialize, Serialize};
use tokio::{
    io::AsyncWriteExt,
    net::{UnixListener, UnixStream},
    task::{JoinHandle, spawn_local},
    time::timeout,
};
use tokio_util::codec::{FramedRead, LinesCodec};

use super::process::is_confined;
use crate::model::{BatchId, Error, ErrorCode, IoContext, JobId, Result, Size};
use crate::sandbox::{SOCKET_FOLDER_PREFIX, is_our_socket_folder};

pub const LONGEST_LINE: Size = Size(8 << 20);
const PATIENCE: Duration = Duration::from_secs(10);

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Request {
    pub batch: BatchId,
    pub ask: Live,
}

/// What only a running batch can be asked.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Live {
    /// Apply your stored controls.
    Nudge,
    Steer {
        job: JobId,
        text: String,
    },
    AnswerDialog {
        job: JobId,
        text: String,
    },
}

#[derive(Serialize, Deserialize)]
struct Response {
    error: Option<Error>,
}

/// Dropping it closes the socket and removes its file.
pub struct Listener {
    pub path: PathBuf,
    accepting: JoinHandle<()>,
    _folder: tempfile::TempDir,
}

impl Listener {
    /// A socket's path is limited to about 100 bytes, so it cannot lie in the project.
    pub fn start<F>(serve: impl Fn(Request) -> F + Clone + 'static) -> Result<Self>
    where
        F: Future<Output = Result<()>> + 'static,
    {
        Self::accepting(move |client| drop(spawn_local(timeout(PATIENCE, attend(client, serve.clone())))))
    }

    /// Hands each connection of this user to `take`, unless it comes from inside a sandbox.
    pub fn accepting(take: impl Fn(UnixStream) + 'static) -> Result<Self> {
        let parent = parent();
        let private = fs::Permissions::from_mode(0o700);
        let folder = tempfile::Builder::new()
            .prefix(SOCKET_FOLDER_PREFIX)
            .permissions(private)
            .tempdir_in(&parent);
        let folder = folder.cannot("make a folder for the socket in", &parent)?;
        let path = folder.path().join("socket");
        let listener = UnixListener::bind(&path).cannot("listen on", &path)?;
        fs::set_permissions(&path, fs::Permissions::from_mode(0o600)).cannot("protect", &path)?;
        let accepting = spawn_local(async move {
            loop {
                match listener.accept().await {
                    Ok((client, _)) if is_welcome(&client) => take(client),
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

fn is_welcome(client: &UnixStream) -> bool {
    let is_ours = |peer: tokio::net::unix::UCred| {
        peer.uid() == nix::unistd::geteuid().as_raw() && !peer.pid().is_some_and(is_confined)
    };
    client.peer_cred().is_ok_and(is_ours)
}

fn parent() -> PathBuf {
    Some(std::env::temp_dir())
        .filter(|parent| parent.as_os_str().len() < 60)
        .unwrap_or_else(|| "/tmp".into())
}

/// The folders of our sockets, as `sandbox.hide` would name them.
pub fn every_folder() -> PathBuf {
    parent().join(format!("{SOCKET_FOLDER_PREFIX}*"))
}

impl Drop for Listener {
    fn drop(&mut self) {
        self.accepting.abort();
    }
}

async fn attend<F: Future<Output = Result<()>>>(
    mut client: UnixStream,
    serve: impl Fn(Request) -> F,
) -> io::Result<()> {
    let line = FramedRead::new(&mut client, LinesCodec::new_with_max_length(LONGEST_LINE.0 as usize))
        .next()
        .await;
    let line = line.transpose().map_err(io::Error::other);
    let result = match line.and_then(|line| Ok(serde_json::from_str(&line.unwrap_or_default())?)) {
        Ok(request) => serve(request).await,
        Err(cause) => {
            Err(ErrorCode::Usage.because(format!("a request is one JSON line of at most {LONGEST_LINE}: {cause}")))
        }
    };
    client
        .write_all(format!("{}\n", serde_json::to_string(&Response { error: result.err() })?).as_bytes())
        .await
}

/// The outer error means that the supervisor was not reached; the inner one is its refusal.
pub fn call(path: &Path, request: &Request) -> io::Result<Result<()>> {
    let mut socket = std::os::unix::net::UnixStream::connect(path)?;
    socket.set_read_timeout(Some(PATIENCE))?;
    socket.set_write_timeout(Some(PATIENCE))?;
    socket.write_all(format!("{}\n", serde_json::to_string(request)?).as_bytes())?;
    // The caller has no async runtime, which a codec needs.
    let mut line = String::new();
    io::BufReader::new(socket.take(LONGEST_LINE.0)).read_line(&mut line)?;
    Ok(serde_json::from_str::<Response>(&line)?.error.map_or(Ok(()), Err))
}

/// Removes the socket that a killed supervisor left. One that still answers is someone's.
pub fn remove_if_dead(path: &Path) {
    let refused = std::os::unix::net::UnixStream::connect(path)
        .is_err_and(|error| error.kind() == io::ErrorKind::ConnectionRefused);
    if refused && let Some(folder) = path.parent().filter(|folder| is_our_socket_folder(folder)) {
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
            serde_json::from_str::<Response>(&answer).unwrap()
        };
        let (response, attended) = tokio::join!(talk, attend(server, |_| async { Ok(()) }));
        attended.unwrap();
        response.error.map(|error| error.message)
    }

    #[tokio::test]
    async fn a_line_that_is_too_long_or_no_request_is_answered_with_the_limit() {
        assert_eq!(refusal(b"{\"batch\": \"b\", \"ask\": \"nudge\"}\n").await, None);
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
