//! The web page of a project, and the scripts that drive it in Chromium.

use serde_json::Value;

use crate::{Project, Running, until};

const SCRIPTS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../browser");

impl Project {
    /// Starts `pi-actors web`, and returns it with the URL that it has printed.
    #[track_caller]
    pub fn start_page(&self) -> (Running, String) {
        let web = self.start(&["web", "--json"]);
        until("`web` printed a line", || web.output().0.ends_with('\n'));
        let printed: Value = serde_json::from_str(&web.output().0).unwrap();
        let url = printed["url"].as_str().unwrap_or_else(|| panic!("no URL in {printed}"));
        (web, url.to_owned())
    }

    /// Starts one of the scripts in `tests/browser`.
    pub fn start_browser(&self, script: &str, arguments: &[&str]) -> Running {
        let mut node = self.program("node");
        node.arg(format!("{SCRIPTS}/{script}")).args(arguments);
        if let Some(chromium) = std::env::var_os("CHROMIUM") {
            node.env("CHROMIUM", chromium);
        }
        self.start_program(node)
    }
}
