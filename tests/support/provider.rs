//! A model server on loopback that replies from scripts, in the API that it is called in.

use std::{
    collections::HashMap,
    io::{self, BufRead, BufReader, Read, Write},
    net::{TcpListener, TcpStream},
    sync::{Arc, Mutex, MutexGuard},
    time::{Duration, Instant},
};

use serde_json::{Value, json};

use super::{
    script::{Reply, cue, http_error, rate_limited},
    wire,
};

pub const STRONG_PRICE_FACTOR: u32 = 5;
/// A runaway client is refused from here on.
const MOST_CALLS: usize = 20_000;

#[derive(Clone, Debug)]
pub struct Call {
    pub script: String,
    /// How many calls to this script came before.
    pub ordinal: usize,
    pub body: Value,
    pub at: Instant,
    pub status: u16,
}

impl Call {
    /// How many assistant turns the transcript holds: 0 in a fresh pi session.
    pub fn turn(&self) -> usize {
        self.body["messages"]
            .as_array()
            .unwrap()
            .iter()
            .filter(|message| message["role"] == "assistant")
            .count()
    }

    /// Without its provider.
    pub fn model(&self) -> &str {
        self.body["model"].as_str().unwrap_or_default()
    }

    /// The messages, as JSON text.
    pub fn transcript(&self) -> String {
        messages(&self.body).to_string()
    }
}

/// Each API has its own name for them.
fn messages(body: &Value) -> &Value {
    ["messages", "input", "contents"]
        .iter()
        .find_map(|name| body.get(name))
        .unwrap_or(&Value::Null)
}

type Script = Box<dyn FnMut(&Call) -> Reply + Send>;

#[derive(Default)]
struct State {
    scripts: HashMap<String, Script>,
    calls: Vec<Call>,
    capacity: Option<usize>,
    in_flight: usize,
    peak: usize,
    closed: bool,
}

/// It has the models `scripted/worker`, `scripted/strong` at five times the price, `scripted/free`, which has no price,
/// and `scripted/manager` and `scripted/reviewer`, which always get the script of their name. A call with no cue, such as
/// a probe, gets the script with no name.
pub struct Provider {
    port: u16,
    state: Arc<Mutex<State>>,
}

impl Provider {
    pub fn start() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let provider = Self {
            port: listener.local_addr().unwrap().port(),
            state: Arc::default(),
        };
        let state = Arc::clone(&provider.state);
        std::thread::spawn(move || {
            for client in listener
                .incoming()
                .flatten()
                .take_while(|_| !state.lock().unwrap().closed)
            {
                let state = Arc::clone(&state);
                // Clients are killed in mid-call on purpose.
                std::thread::spawn(move || serve(client, &state).ok());
            }
        });
        provider
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }

    /// The content of pi's `models.json`.
    pub fn models(&self) -> Value {
        let priced = |id, price| json!({"id": id, "reasoning": true, "cost": {"input": price, "output": price, "cacheRead": 0, "cacheWrite": 0}});
        let url = format!("http://127.0.0.1:{}/v1", self.port);
        json!({"providers": {"scripted": {"baseUrl": url, "api": "openai-completions", "apiKey": "unused", "models": [priced("worker", 10), priced("manager", 10), priced("strong", 10 * STRONG_PRICE_FACTOR), priced("reviewer", 10), {"id": "free"}]}}})
    }

    pub fn script(&self, name: &str, script: impl FnMut(&Call) -> Reply + Send + 'static) {
        self.state().scripts.insert(name.into(), Box::new(script));
    }

    /// One reply for each request. The last repeats.
    pub fn in_order(&self, name: &str, replies: Vec<Reply>) {
        self.script(name, move |call| replies[call.ordinal.min(replies.len() - 1)].clone());
    }

    /// One reply for each turn, so that a fresh pi session starts over and a continued one goes on.
    pub fn by_turn(&self, name: &str, replies: Vec<Reply>) {
        self.script(name, move |call| replies[call.turn().min(replies.len() - 1)].clone());
    }

    /// Past this many calls in flight, it answers 429 with `Retry-After: 1`.
    pub fn set_capacity(&self, calls: Option<usize>) {
        self.state().capacity = calls;
    }

    pub fn calls(&self) -> Vec<Call> {
        self.state().calls.clone()
    }

    pub fn calls_to(&self, script: &str) -> Vec<Call> {
        self.state()
            .calls
            .iter()
            .filter(|call| call.script == script)
            .cloned()
            .collect()
    }

    /// The most calls that were ever in flight.
    pub fn peak(&self) -> usize {
        self.state().peak
    }

    pub fn forget_calls(&self) {
        let mut state = self.state();
        state.calls = Vec::new();
        state.peak = 0;
    }
}

impl Drop for Provider {
    fn drop(&mut self) {
        if let Ok(mut state) = self.state.lock() {
            state.closed = true;
        }
        let _ = TcpStream::connect(("127.0.0.1", self.port));
    }
}

impl State {
    fn admit(&mut self, body: Value) -> Reply {
        let text = messages(&body).to_string();
        let cued = self
            .scripts
            .keys()
            .filter_map(|name| Some((text.find(&cue(name))?, name)))
            .min()
            .map(|(_, name)| name.clone());
        let own = body["model"]
            .as_str()
            .filter(|model| ["manager", "reviewer"].contains(model));
        let script = own.map(str::to_owned).or(cued).unwrap_or_default();
        let ordinal = self.calls.iter().filter(|call| call.script == script).count();
        let mut call = Call {
            script,
            ordinal,
            body,
            at: Instant::now(),
            status: 200,
        };
        let reply = match self
            .scripts
            .get_mut(&call.script)
            .filter(|_| self.calls.len() < MOST_CALLS)
        {
            None => http_error(400, "there is no script for this prompt"),
            Some(_) if self.capacity.is_some_and(|capacity| self.in_flight >= capacity) => rate_limited(),
            Some(script) => script(&call),
        };
        match &reply.error {
            Some((status, _)) => call.status = *status,
            None => self.in_flight += 1,
        }
        self.peak = self.peak.max(self.in_flight);
        self.calls.push(call);
        reply
    }
}

fn serve(mut client: TcpStream, state: &Mutex<State>) -> io::Result<()> {
    client.set_nodelay(true)?;
    let mut reader = BufReader::new(client.try_clone()?);
    let headers: Vec<_> = reader
        .by_ref()
        .lines()
        .map_while(Result::ok)
        .take_while(|line| !line.is_empty())
        .collect();
    let length = headers
        .iter()
        .find_map(|line| line.to_lowercase().strip_prefix("content-length:")?.trim().parse().ok());
    let body = serde_json::from_reader(reader.take(length.unwrap_or(0)))?;
    let reply = state.lock().unwrap().admit(body);
    let more: String = reply
        .headers
        .iter()
        .map(|(name, value)| format!("{name}: {value}\r\n"))
        .collect();
    std::thread::sleep(reply.delay_to_begin);
    if let Some((status, body)) = &reply.error {
        return client.write_all(
            format!("HTTP/1.1 {status} No\r\nconnection: close\r\ncontent-type: application/json\r\n{more}\r\n{body}")
                .as_bytes(),
        );
    }
    let held = client
        .write_all(
            format!("HTTP/1.1 200 OK\r\nconnection: close\r\ncontent-type: text/event-stream\r\n{more}\r\n").as_bytes(),
        )
        .and_then(|()| hold(&mut client, reply.delay));
    state.lock().unwrap().in_flight -= 1;
    held?;
    client.write_all(wire::stream(&headers[0], &reply).as_bytes())
}

fn hold(client: &mut TcpStream, delay: Duration) -> io::Result<()> {
    let end = Instant::now() + delay;
    while let Some(left) = end.checked_duration_since(Instant::now()) {
        std::thread::sleep(left.min(Duration::from_millis(100)));
        if Instant::now() < end {
            client.write_all(b": still here\n\n")?;
        }
    }
    Ok(())
}
