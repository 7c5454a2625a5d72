//! A small HTTP server on the loopback, for what pi calls besides the scripted provider.

use std::{
    collections::BTreeMap,
    io::{self, BufRead, BufReader, Read, Write},
    net::TcpListener,
    sync::{Arc, Mutex},
};

use serde_json::Value;

#[derive(Clone, Debug)]
pub(crate) struct WebRequest {
    pub method: String,
    pub path: String,
    /// The names are in lower case.
    pub headers: BTreeMap<String, String>,
    pub body: String,
}

impl WebRequest {
    /// The body, or null if it is not JSON.
    pub(crate) fn json(&self) -> Value {
        serde_json::from_str(&self.body).unwrap_or_default()
    }
}

/// It serves until the test's process ends.
pub(crate) struct WebServer {
    pub url: String,
    requests: Arc<Mutex<Vec<WebRequest>>>,
}

impl WebServer {
    /// Starts a server whose `answer` gives each request a status and a JSON body. It may block.
    pub(crate) fn start(answer: impl Fn(&WebRequest) -> (u16, Value) + Send + Sync + 'static) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let server = Self {
            url: format!("http://{}", listener.local_addr().unwrap()),
            requests: Arc::default(),
        };
        let requests = Arc::clone(&server.requests);
        let answer = Arc::new(answer);
        std::thread::spawn(move || {
            for mut client in listener.incoming().flatten() {
                let requests = Arc::clone(&requests);
                let answer = Arc::clone(&answer);
                std::thread::spawn(move || -> io::Result<()> {
                    let request = read_request(&client)?;
                    requests.lock().unwrap().push(request.clone());
                    let (status, body) = answer(&request);
                    let body = body.to_string();
                    let headers = format!(
                        "connection: close\r\ncontent-type: application/json\r\ncontent-length: {}",
                        body.len()
                    );
                    client.write_all(format!("HTTP/1.1 {status} Answer\r\n{headers}\r\n\r\n{body}").as_bytes())
                });
            }
        });
        server
    }

    /// The requests that have arrived, answered or not.
    pub(crate) fn requests(&self) -> Vec<WebRequest> {
        self.requests.lock().unwrap().clone()
    }
}

pub(crate) fn read_request(client: impl Read) -> io::Result<WebRequest> {
    let mut reader = BufReader::new(client);
    let mut lines = reader.by_ref().lines();
    let first_line = lines.next().ok_or(io::ErrorKind::UnexpectedEof)??;
    let mut words = first_line.split(' ').map(str::to_owned);
    let method = words.next().unwrap_or_default();
    let path = words.next().unwrap_or_default();
    let mut headers = BTreeMap::new();
    for line in lines {
        let line = line?;
        let Some((name, value)) = line.split_once(':') else {
            break;
        };
        headers.insert(name.to_lowercase(), value.trim().to_owned());
    }
    let length = headers
        .get("content-length")
        .and_then(|length| length.parse().ok())
        .unwrap_or(0);
    let mut body = String::new();
    reader.take(length).read_to_string(&mut body)?;
    Ok(WebRequest {
        method,
        path,
        headers,
        body,
    })
}
