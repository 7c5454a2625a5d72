//! What the scripted model can reply.

use std::time::Duration;

use serde_json::{Value, json};

#[derive(Clone, Debug, Default)]
pub struct Reply {
    pub text: String,
    pub thinking: String,
    pub tools: Vec<(String, Value)>,
    pub finish_reason: Option<&'static str>,
    /// An HTTP status and its body.
    pub error: Option<(u16, String)>,
    /// Sent with the error, or with the stream.
    pub headers: Vec<(String, String)>,
    /// An event that ends the stream, after the text if there is any.
    pub stream_error: Option<Value>,
    pub no_usage: bool,
    /// Keep-alive comments are sent meanwhile.
    pub delay: Duration,
    /// Nothing is sent meanwhile.
    pub delay_to_begin: Duration,
    /// The input that Anthropic's API reports as fresh, read from cache and written to it.
    pub cached_input: Option<[u64; 3]>,
    /// The connection is closed before the stream has finished.
    pub cut: bool,
    /// Input tokens, if not 90. With 10 of output, a call is 100 tokens and costs 0.001.
    pub input_tokens: Option<u64>,
}

impl Reply {
    pub fn after(self, seconds: f64) -> Self {
        Self {
            delay: Duration::from_secs_f64(seconds),
            ..self
        }
    }

    pub fn retry_after(self, seconds: u64) -> Self {
        self.header("retry-after", seconds)
    }

    pub fn header(mut self, name: &str, value: impl ToString) -> Self {
        self.headers.retain(|(other, _)| other != name);
        self.headers.push((name.into(), value.to_string()));
        self
    }
}

/// A prompt with this in it gets the script of that name.
pub fn cue(script: &str) -> String {
    format!("<<{script}>>")
}

pub fn say(text: &str) -> Reply {
    Reply {
        text: text.into(),
        ..Reply::default()
    }
}

pub fn done() -> Reply {
    say("That is done.")
}

pub fn tool(name: &str, arguments: Value) -> Reply {
    Reply {
        tools: vec![(name.into(), arguments)],
        ..Reply::default()
    }
}

pub fn bash(command: &str) -> Reply {
    tool("bash", json!({"command": command}))
}

pub fn write(path: &str, content: &str) -> Reply {
    tool("write", json!({"path": path, "content": content}))
}

pub fn report(status: &str, summary: &str) -> Reply {
    tool("job_report", json!({"status": status, "summary": summary}))
}

pub fn report_of(data: Value) -> Reply {
    tool(
        "job_report",
        json!({"status": "completed", "summary": "Found out.", "data": data}),
    )
}

/// A reviewer's reply.
pub fn verdict(word: &str, findings: &[&str]) -> Reply {
    let findings: Vec<_> = findings
        .iter()
        .map(|message| json!({"path": "a", "message": message}))
        .collect();
    say(&format!(
        "I have read it.\n{}",
        json!({"verdict": word, "findings": findings})
    ))
}

/// With no message, the response has no body.
pub fn http_error(status: u16, message: &str) -> Reply {
    let body = if message.is_empty() {
        String::new()
    } else {
        json!({"error": {"message": message}}).to_string()
    };
    Reply {
        error: Some((status, body)),
        ..Reply::default()
    }
}

pub fn refusal(status: u16, body: Value) -> Reply {
    Reply {
        error: Some((status, body.to_string())),
        ..Reply::default()
    }
}

/// A 200 whose stream holds only this error.
pub fn in_stream(event: Value) -> Reply {
    Reply {
        stream_error: Some(event),
        ..Reply::default()
    }
}

pub fn rate_limited() -> Reply {
    http_error(429, "Rate limit reached").retry_after(1)
}

/// Nothing but keep-alives, until the client goes away.
pub fn hang() -> Reply {
    done().after(120.0)
}
