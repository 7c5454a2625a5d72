//! Looks at watches and at `serve` from outside.

use std::{fs, io::Write};

use serde_json::{Value, json};

use super::{Project, Running, column, until};

pub const PATTERNS: [&str; 4] = ["--ok", "^EXIT:0$", "--fail", "^EXIT:[1-9]"];

impl Project {
    /// Starts `serve`, and waits until it listens.
    pub fn serve(&self, options: &[&str]) -> Running {
        let server = self.start(&[&["serve", "--json"], options].concat());
        until("serve listened", || server.output().0.contains("socket"));
        server
    }

    /// Watches the checkout's file `ID.log` with [`PATTERNS`].
    #[track_caller]
    pub fn watch_log(&self, id: &str, options: &[&str], code: i32) -> Value {
        self.json(
            &[
                &["watch", "file", &format!("{id}.log"), "--id", id],
                &PATTERNS[..],
                options,
            ]
            .concat(),
            code,
        )
    }

    pub fn append(&self, name: &str, content: impl AsRef<[u8]>) {
        let mut file = fs::File::options()
            .create(true)
            .append(true)
            .open(self.dir.join(name))
            .unwrap();
        file.write_all(content.as_ref()).unwrap();
    }

    /// The watch, or an error document while there is none.
    pub fn inspect(&self, id: &str) -> Value {
        serde_json::from_slice(
            &self
                .command(&["watch", "inspect", id, "--json"])
                .output()
                .unwrap()
                .stdout,
        )
        .unwrap()
    }

    #[track_caller]
    pub fn until_watch(&self, id: &str, pointer: &str, value: impl Into<Value>) -> Value {
        let value = value.into();
        until(&format!("watch {id} had {pointer} {value}"), || {
            let watch = self.read_store(|client| Ok(json!(client.inspect_watch(id).wait()?)));
            watch.pointer(pointer) == Some(&value)
        });
        self.inspect(id)
    }

    #[track_caller]
    pub fn until_nothing_runs(&self) {
        until("every process had ended", || self.processes().is_empty());
    }
}

#[track_caller]
pub fn kinds(watch: &Value) -> Vec<&str> {
    column(&watch["episodes"], "kind")
}
