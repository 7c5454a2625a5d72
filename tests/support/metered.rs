//! Has a project's provider cache, bill and limit as Anthropic's documentation says. A token is four bytes of JSON.

use std::{
    collections::HashMap,
    hash::{DefaultHasher, Hash, Hasher},
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

use serde_json::{Value, json};

use super::{Call, Project, Reply, http_error, merged};

/// For a million tokens that are fresh, read from cache, and written to it.
const PRICES: [f64; 3] = [3.0, 0.3, 3.75];
const OUTPUT_PRICE: f64 = 15.0;

#[derive(Clone)]
pub struct Metered(Arc<Mutex<Meter>>);

#[derive(Default)]
pub struct Meter {
    pub bill: f64,
    /// The tokens that have counted against the limit, and the calls that it has refused.
    pub counted: f64,
    pub rejected: usize,
    /// Tokens a minute, and the level at a moment.
    bucket: Option<(f64, f64, Option<Instant>)>,
    readable_from: HashMap<u64, Instant>,
}

impl Metered {
    /// `limit` is tokens a minute, and how many there are at the first call.
    pub fn of(project: &Project, limit: Option<(f64, f64)>) -> Self {
        let [input, read, written] = PRICES;
        let cost = json!({"input": input, "cacheRead": read, "cacheWrite": written, "output": OUTPUT_PRICE});
        let models = ["worker", "manager"].map(|id| json!({"id": id, "cost": cost}));
        let provider = json!({"providers": {"scripted": {"api": "anthropic-messages", "models": models}}});
        project.file(
            "agent/models.json",
            merged(project.provider.models(), provider).to_string(),
        );
        Self(Arc::new(Mutex::new(Meter {
            bucket: limit.map(|(size, level)| (size, level, None)),
            ..Meter::default()
        })))
    }

    /// One reply for each turn.
    pub fn script(&self, project: &Project, name: &str, replies: Vec<Reply>) {
        let meter = self.clone();
        project.provider.script(name, move |call| {
            meter
                .meter()
                .answer(call, replies[call.turn().min(replies.len() - 1)].clone())
        });
    }

    pub fn meter(&self) -> std::sync::MutexGuard<'_, Meter> {
        self.0.lock().unwrap()
    }
}

impl Meter {
    fn answer(&mut self, call: &Call, mut reply: Reply) -> Reply {
        let prefixes = prefixes(&call.body);
        let marked: Vec<_> = (0..prefixes.len()).filter(|block| prefixes[*block].2).collect();
        if marked.len() > 4 {
            return http_error(400, "too many blocks with cache_control");
        }
        let in_reach = marked
            .iter()
            .flat_map(|block| &prefixes[block.saturating_sub(20)..=*block]);
        let hits = in_reach.filter(|(digest, ..)| self.readable_from.get(digest).is_some_and(|from| *from <= call.at));
        let read = hits.map(|(_, size, _)| *size).max().unwrap_or(0);
        let stored: Vec<_> = marked
            .iter()
            .map(|block| prefixes[*block])
            .filter(|(_, size, _)| *size >= 1024)
            .collect();
        let written = stored.last().map_or(0, |(_, size, _)| size.saturating_sub(read));
        let input = [prefixes.last().unwrap().1 - read - written, read, written];
        let counts = (input[0] + written) as f64;
        if let Some((size, level, at)) = &mut self.bucket {
            let since = at.replace(call.at).map_or(Duration::ZERO, |at| call.at - at);
            *level = size.min(*level + since.as_secs_f64() * *size / 60.0);
            let wait = (counts - *level) * 60.0 / *size;
            if wait > 0.0 {
                reply = http_error(429, "This would exceed your rate limit of input tokens per minute")
                    .retry_after(wait.ceil() as u64);
            } else {
                *level -= counts;
            }
            reply = reply.header("anthropic-ratelimit-input-tokens-limit", *size);
            reply = reply.header(
                "anthropic-ratelimit-input-tokens-remaining",
                (*level / 1000.0).round() * 1000.0,
            );
        }
        if reply.error.is_some() {
            self.rejected += 1;
            return reply;
        }
        for (digest, ..) in stored.iter() {
            _ = self
                .readable_from
                .entry(*digest)
                .or_insert(call.at + reply.delay_to_begin)
        }
        self.bill += (input
            .iter()
            .zip(PRICES)
            .map(|(tokens, price)| *tokens as f64 * price)
            .sum::<f64>()
            + 10.0 * OUTPUT_PRICE)
            / 1e6;
        self.counted += counts;
        Reply {
            cached_input: Some(input),
            ..reply
        }
    }
}

/// For each block, the digest and the tokens of the prompt up to its end, and whether it has a mark.
fn prefixes(body: &Value) -> Vec<(u64, u64, bool)> {
    let blocks = |content: &Value| {
        content
            .as_array()
            .cloned()
            .unwrap_or_else(|| vec![json!({"type": "text", "text": content})])
    };
    let contents = body["messages"]
        .as_array()
        .unwrap()
        .iter()
        .map(|message| &message["content"]);
    let mut digest = DefaultHasher::new();
    let mut size = 0;
    let prefix = |mut block: Value| {
        let is_marked = block.as_object_mut().unwrap().shift_remove("cache_control").is_some();
        block.to_string().hash(&mut digest);
        size += block.to_string().len() as u64 / 4;
        (digest.finish(), size, is_marked)
    };
    [&body["tools"], &body["system"]]
        .into_iter()
        .chain(contents)
        .flat_map(blocks)
        .map(prefix)
        .collect()
}

/// Text of about this many tokens.
pub fn prose(topic: &str, tokens: usize) -> String {
    (0..tokens / 10)
        .map(|number| format!("Point {number:04} on the {topic} is to be kept.\n"))
        .collect()
}
