//! One client of `serve`: a command, or a pi session. A session's shell jobs live as long as its connection.

use std::{cell::RefCell, collections::HashMap, rc::Rc, sync::Arc, time::Duration};

use actix::Addr;
use futures_util::StreamExt;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::{
    io::AsyncWriteExt,
    net::{UnixStream, unix::OwnedWriteHalf},
    sync::{Notify, mpsc, oneshot, watch},
    time::{sleep, timeout},
};
use tokio_util::{
    codec::{AnyDelimiterCodec, AnyDelimiterCodecError, FramedRead},
    sync::CancellationToken,
};

use super::{
    arguments::arguments_of,
    watch_tool::{WatchTool, for_the_widget},
};
use crate::{
    adapters::{
        prompts::Prompt,
        serve::{Call, Hello, PROTOCOL, Request},
        socket::LONGEST_LINE,
        store::Store,
    },
    model::{ErrorCode, Result, Scope},
    settings::Settings,
    shell::ShellJobs,
    watcher::{Registry, Watcher},
};

/// The shortest time between two lines that tell a session of a change.
const BETWEEN_PUSHES: Duration = Duration::from_millis(100);
/// How long a client may take to say hello. A silent one must not keep an idle `serve` alive.
const TIME_TO_SAY_HELLO: Duration = Duration::from_secs(10);

/// What every connection shares.
#[derive(Clone)]
pub(super) struct ServerHandles {
    pub store: Store,
    pub settings: watch::Receiver<Arc<Settings>>,
    pub watcher: Addr<Watcher>,
    /// Ends the whole `serve`, with all of its projects.
    pub shutdown: super::deployment::Shutdown,
    /// Cancelled when this project's server stops.
    pub stopping: CancellationToken,
}

/// What can still be read of a request that is wrong, or nested too deep to be read whole.
#[derive(Deserialize)]
struct RequestId {
    id: u64,
}

/// What a client can use once it has said hello.
#[derive(Clone)]
struct ClientTools {
    watches: WatchTool,
    shells: Rc<ShellJobs>,
}

/// The server's side of one client's socket.
pub(super) struct Connection {
    shared: ServerHandles,
    /// The client's watches and shell jobs. There are none until the client has said hello.
    client: RefCell<Option<ClientTools>>,
    /// How to cut short each call that is under way.
    interrupters: RefCell<HashMap<u64, oneshot::Sender<String>>>,
    /// Notified when the client is to be told that its watches or shell jobs have changed.
    changed: Rc<Notify>,
}

impl Connection {
    pub(super) fn new(shared: ServerHandles) -> Rc<Self> {
        Rc::new(Self {
            shared,
            client: RefCell::default(),
            interrupters: RefCell::default(),
            changed: Rc::default(),
        })
    }

    /// Tells the client that something in this scope has changed, if it is the pi session that owns the scope.
    pub(super) fn tell_of_change(&self, scope: &Scope) {
        if matches!(scope, Scope::Session(_))
            && self
                .client()
                .is_ok_and(|client| client.watches.registry.scope == *scope)
        {
            self.changed.notify_one();
        }
    }

    pub(super) fn runs_a_shell_job(&self) -> bool {
        self.client().is_ok_and(|client| client.shells.is_running())
    }

    /// Answers the client's requests until it goes or the server stops, and then ends its shell jobs.
    pub(super) async fn attend(self: Rc<Self>, socket: UnixStream) {
        let (reader, writer) = socket.into_split();
        let (answers, outgoing) = mpsc::unbounded_channel();
        let writing = actix::spawn(write(writer, outgoing, Rc::clone(&self.changed)));
        // With `LinesCodec`, one line that is not UTF-8 would end the connection.
        let codec = AnyDelimiterCodec::new_with_max_length(b"\n".into(), Vec::new(), LONGEST_LINE.0 as usize);
        let mut lines = FramedRead::new(reader, codec);
        let reading = async {
            loop {
                let longest_wait = if self.client().is_ok() {
                    Duration::MAX
                } else {
                    TIME_TO_SAY_HELLO
                };
                match timeout(longest_wait, lines.next()).await {
                    Ok(Some(Ok(line))) => self.handle_line(&line, answers.clone()),
                    Ok(Some(Err(AnyDelimiterCodecError::MaxChunkLengthExceeded))) => {
                        let _ = answers.send(unreadable_request(0, "this one is longer"));
                        break;
                    }
                    _ => break,
                }
            }
        };
        self.shared.stopping.run_until_cancelled(reading).await;

        if let Ok(client) = self.client() {
            client.shells.end().await;
        }
        drop(answers);
        // The answers that are still due go out, unless the client does not read them.
        let unread = writing.abort_handle();
        let _ = timeout(Duration::from_secs(1), writing).await;
        unread.abort();
    }

    /// Reads one request, and answers it in a task of its own, so that a long call holds up no other.
    fn handle_line(self: &Rc<Self>, line: &[u8], answers: mpsc::UnboundedSender<Value>) {
        // JavaScript writes half a surrogate pair as an escape, which is no JSON to us.
        let line = crate::adapters::pi::without_lone_surrogates(line);
        let Request { id, call } = match serde_json::from_slice(&line) {
            Ok(request) => request,
            Err(cause) => {
                let id = serde_json::from_slice::<RequestId>(&line).map_or(0, |request| request.id);
                let _ = answers.send(unreadable_request(id, cause));
                return;
            }
        };

        let connection = Rc::clone(self);
        let (interrupter, interruption) = oneshot::channel();
        self.interrupters.borrow_mut().insert(id, interrupter);
        actix::spawn(async move {
            let cut_short = async { interruption.await.unwrap_or_default() };
            let answer = match connection.answer(call, cut_short).await {
                Ok(result) => json!({"id": id, "result": result}),
                Err(error) => json!({"id": id, "error": error}),
            };
            connection.interrupters.borrow_mut().remove(&id);
            let _ = answers.send(answer);
        });
    }

    /// Carries out one call. `cut_short` resolves, with the reason, if the client interrupts it.
    async fn answer(&self, call: Call, cut_short: impl Future<Output = String>) -> Result<Value> {
        match call {
            Call::Hello(hello) => self.greet(hello).await?,
            Call::Tool { name, arguments } => return self.use_tool(&name, arguments, cut_short).await,
            Call::Interrupt { call, why } => {
                if let Some(interrupter) = self.interrupters.borrow_mut().remove(&call) {
                    let _ = interrupter.send(why);
                }
            }
            Call::Overview => {
                let ClientTools { watches, shells } = self.client()?;
                let watches: Vec<_> = watches
                    .with(|registry| registry.list(false))
                    .await?
                    .iter()
                    .map(for_the_widget)
                    .collect();
                return Ok(json!({"watches": watches, "shells": shells.list().await}));
            }
            Call::Wakes => return self.wakes().await,
            Call::Delivered { wake_id } => {
                let ClientTools { watches, shells } = self.client()?;
                if !shells.confirm(&wake_id).await {
                    watches.with(move |registry| registry.confirm(&wake_id)).await?;
                }
            }
            Call::Shutdown { drain: true } => {
                tracing::info!("draining");
                self.shared.shutdown.drain.cancel();
            }
            Call::Shutdown { drain: false } => self.shared.shutdown.stop.cancel(),
        }
        Ok(Value::Null)
    }

    /// Takes the client's hello, and gives it tools that use its own project and environment.
    async fn greet(&self, hello: Hello) -> Result<()> {
        let Hello {
            protocol,
            project,
            environment,
            notify,
            session,
            last_id,
            shell,
        } = hello;
        if protocol != PROTOCOL {
            return Err(ErrorCode::Usage.because(format!(
                "`pi-actors serve` speaks protocol {PROTOCOL}, and this client {protocol}; \
                 run `pi-actors shutdown` and `pi-actors extension install` with the newer pi-actors"
            )));
        }
        if self.client().is_ok() {
            return Err(ErrorCode::Usage.because("a connection says hello once"));
        }

        let environment = environment
            .into_iter()
            .map(|(name, value)| (name.into(), value.into()))
            .collect();
        let mut settings = self.shared.settings.borrow().of_client(project, environment, notify);
        settings.config.shell = shell.unwrap_or(settings.config.shell);
        settings.refuse_inside_a_worker()?;

        let is_session = session.is_some();
        let registry = Registry::new(
            self.shared.store.clone(),
            settings,
            session.map_or(Scope::Project, Scope::Session),
        );
        let changed = Rc::clone(&self.changed);
        let shells = ShellJobs::new(registry.clone(), self.shared.store.dir(), last_id, move || {
            changed.notify_one()
        });
        let watches = WatchTool {
            registry,
            watcher: self.shared.watcher.clone(),
        };
        self.client.replace(Some(ClientTools {
            watches: watches.clone(),
            shells,
        }));
        if is_session {
            watches.lend_to_all().await
        } else {
            Ok(())
        }
    }

    async fn use_tool(&self, name: &str, arguments: Value, cut_short: impl Future<Output = String>) -> Result<Value> {
        let ClientTools { watches, shells } = self.client()?;
        match name {
            "watcher" => watches.call(arguments_of(arguments)?).await,
            "exec_command" if self.shared.shutdown.drain.is_cancelled() => {
                Err(ErrorCode::Usage.because("`pi-actors serve` is draining, and starts nothing more"))
            }
            "exec_command" => shells.exec(arguments_of(arguments)?, cut_short).await,
            "write_stdin" => shells.write(arguments_of(arguments)?, cut_short).await,
            "list_sessions" => Ok(json!({"sessions": shells.list().await})),
            "kill_session" => shells.kill(arguments_of(arguments)?).await,
            "set_on_exit" => shells.set_on_exit(arguments_of(arguments)?).await,
            _ => Err(ErrorCode::Usage.because(format!("there is no tool `{name}`"))),
        }
    }

    /// The wakes that wait for this client, from its watches and its shell jobs, each worded for the model.
    async fn wakes(&self) -> Result<Value> {
        let ClientTools { watches, shells } = self.client()?;
        let prompts = watches.registry.settings.prompts()?;

        let mut wakes = Vec::new();
        for wake in watches.with(Registry::take_wakes).await? {
            let values = [
                ("watch", &*wake.watch_id),
                ("kind", &wake.kind.to_string()),
                ("episode", &wake.episode_id),
                ("message", &wake.message),
                ("objective", wake.objective.as_deref().unwrap_or("-")),
                ("evidence", &json!(wake.evidence).to_string()),
            ];
            let text = prompts.fill(Prompt::WatchWake, &values);
            wakes.push(json!({"wakeId": wake.wake_id, "text": text}));
        }
        for (id, text) in shells.wakes(&prompts).await {
            wakes.push(json!({"wakeId": id, "text": text}));
        }
        Ok(Value::Array(wakes))
    }

    /// The client's tools. It is an error if the client has not said hello.
    fn client(&self) -> Result<ClientTools> {
        self.client
            .borrow()
            .clone()
            .ok_or_else(|| ErrorCode::Usage.because("a connection starts with hello"))
    }
}

/// The answer to a line that is no request.
fn unreadable_request(id: u64, cause: impl std::fmt::Display) -> Value {
    let error = ErrorCode::Usage.because(format!("a request is one JSON line of at most {LONGEST_LINE}: {cause}"));
    json!({"id": id, "error": error})
}

/// Writes the answers to the socket, and between them a line whenever something has changed.
async fn write(mut socket: OwnedWriteHalf, mut answers: mpsc::UnboundedReceiver<Value>, changed: Rc<Notify>) {
    let mut pause = std::pin::pin!(sleep(Duration::ZERO));
    loop {
        let news = async {
            pause.as_mut().await;
            changed.notified().await;
        };
        let line = tokio::select! {
            answer = answers.recv() => answer,
            () = news => {
                pause.set(sleep(BETWEEN_PUSHES));
                Some(json!({"changed": true}))
            }
        };
        let Some(line) = line else { return };
        if socket.write_all(format!("{line}\n").as_bytes()).await.is_err() {
            return;
        }
    }
}
