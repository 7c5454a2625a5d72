//! As much of GitHub's API as the real `gh` needs for one repository, on a Unix socket that gets all of `gh`'s requests.

use std::{
    io::Write,
    os::unix::net::UnixListener,
    sync::{Arc, Mutex, MutexGuard},
};

use jiff::Timestamp;
use serde_json::{Value, json};

use crate::{
    support::Project,
    web_server::{WebRequest, read_request},
};

pub(crate) const LABELLED_AT: &str = "2025-01-01T10:00:00Z";
const SITE: &str = "http://github.localhost/team/app";
const API: &str = "http://api.github.localhost/repos/team/app";

#[derive(Default)]
pub(crate) struct Repository {
    /// Each has its `events`, its `edits` and its `comments` too. Its number is its position, from 1.
    pub issues: Vec<Value>,
    /// The input of each `createPullRequest`.
    pub pull_requests: Vec<Value>,
    pub is_merged: bool,
    pub reviews: Vec<Value>,
    /// Whether CI fails on every commit.
    pub is_ci_red: bool,
    /// Whether the next new comment is stored, and yet answered with an error.
    pub loses_an_answer: bool,
    /// Whether the next request meets a rate limit.
    pub is_limited: bool,
    /// With 0, each page has one issue, so that every listing of several is paged.
    pub issues_on_a_page: usize,
    pub requests: Vec<(std::time::Instant, String)>,
    last_comment: u64,
}

pub(crate) struct GitHub(Arc<Mutex<Repository>>);

struct Response {
    status: u16,
    header: String,
    body: Value,
}

impl From<Value> for Response {
    fn from(body: Value) -> Self {
        let status = if body.is_null() { 404 } else { 200 };
        let header = String::new();
        Self { status, header, body }
    }
}

impl GitHub {
    /// Makes this server the project's `origin`. Pushes go to `~/remote.git`.
    pub(crate) fn start(project: &mut Project) -> Self {
        let socket = project.home.join("github.socket");
        let remote = project.home.join("remote.git");
        project.file(
            "gh/config.yml",
            format!("version: 1\nhttp_unix_socket: {}\n", socket.display()),
        );
        project.git(&["clone", "-q", "--bare", ".", "../remote.git"]);
        project.git(&["remote", "add", "origin", SITE]);
        project.git(&["config", "remote.origin.pushurl", "../remote.git"]);
        project
            .env
            .insert("GH_CONFIG_DIR".into(), project.home.join("gh").into());
        for (name, value) in [
            ("GH_HOST", "github.localhost"),
            ("GH_TOKEN", "hush-github-token"),
            ("GH_NO_UPDATE_NOTIFIER", "1"),
            ("GH_TELEMETRY", "false"),
        ] {
            project.env.insert(name.into(), value.into());
        }
        let listener = UnixListener::bind(socket).unwrap();
        let repository = Arc::<Mutex<Repository>>::default();
        let shared = Arc::clone(&repository);
        std::thread::spawn(move || {
            for mut client in listener.incoming().flatten() {
                let Ok(request) = read_request(&client) else { continue };
                let Response { status, header, body } = shared.lock().unwrap().answer(&request, &remote);
                let body = body.to_string();
                let headers = format!(
                    "connection: close\r\ncontent-type: application/json\r\ncontent-length: {}",
                    body.len()
                );
                let _ = write!(client, "HTTP/1.1 {status} Answer\r\n{header}{headers}\r\n\r\n{body}");
            }
        });
        Self(repository)
    }

    pub(crate) fn repository(&self) -> MutexGuard<'_, Repository> {
        self.0.lock().unwrap()
    }

    /// The text of the first comment on an issue, or an empty one.
    pub(crate) fn first_comment(&self, issue: usize) -> String {
        let body = &self.repository().issues[issue - 1]["comments"][0]["body"];
        body.as_str().unwrap_or_default().to_owned()
    }
}

impl Repository {
    /// Opens an issue that this person has labelled `agent`. Only `maintainer` has write access.
    pub(crate) fn open_issue(&mut self, labeller: &str, title: &str, body: &str) -> &mut Value {
        let number = self.issues.len() + 1;
        self.issues.push(json!({
            "number": number, "node_id": number.to_string(), "title": title, "body": body, "state": "open",
            "html_url": format!("{SITE}/issues/{number}"), "updated_at": LABELLED_AT, "labels": [{"name": "Agent"}],
            "events": [{"event": "labeled", "actor": {"login": labeller}, "label": {"name": "Agent"}, "created_at": LABELLED_AT}],
            "edits": [], "comments": [],
        }));
        &mut self.issues[number - 1]
    }

    pub(crate) fn comment(&mut self, issue: usize, author: &str, body: &Value) -> Value {
        self.last_comment += 1;
        let now = Timestamp::now();
        let comment = json!({"id": self.last_comment, "user": {"login": author}, "body": body, "created_at": now, "updated_at": now});
        self.issues[issue - 1]["comments"]
            .as_array_mut()
            .unwrap()
            .push(comment.clone());
        comment
    }

    fn answer(&mut self, request: &WebRequest, remote: &std::path::Path) -> Response {
        self.requests.push((std::time::Instant::now(), request.path.clone()));
        if std::mem::take(&mut self.is_limited) {
            let body = json!({"message": "You have exceeded a secondary rate limit."});
            return Response {
                status: 403,
                header: "retry-after: 3\r\n".into(),
                body,
            };
        }
        let (path, query) = request.path.split_once('?').unwrap_or((&request.path, ""));
        let parts: Vec<_> = path.trim_start_matches("/repos/team/app").split('/').skip(1).collect();
        let position = |number: &str| number.parse::<usize>().unwrap() - 1;
        let body = match (request.method.as_str(), &parts[..]) {
            ("POST", ["graphql"]) => json!({"data": self.graphql(&request.json())}),
            ("GET", ["issues"]) => return self.page_of_issues(query),
            ("GET", ["issues", number]) => self.issues[position(number)].clone(),
            ("GET", ["issues", number, list]) => self.issues[position(number)][*list].clone(),
            ("POST", ["issues", number, "comments"]) => {
                let comment = self.comment(position(number) + 1, "maintainer", &request.json()["body"]);
                if std::mem::take(&mut self.loses_an_answer) {
                    return Response {
                        status: 502,
                        ..json!({"message": "Bad gateway"}).into()
                    };
                }
                comment
            }
            ("PATCH", ["issues", "comments", id]) => {
                let mut comments = self
                    .issues
                    .iter_mut()
                    .flat_map(|it| it["comments"].as_array_mut().unwrap());
                let comment = comments.find(|it| it["id"] == id.parse::<u64>().unwrap()).unwrap();
                comment["body"] = request.json()["body"].take();
                comment["updated_at"] = json!(Timestamp::now());
                comment.clone()
            }
            ("GET", ["collaborators", login, "permission"]) => {
                json!({"permission": if *login == "maintainer" { "write" } else { "read" }})
            }
            (_, ["pulls", number]) => {
                let branch = self.pull_requests[position(number)]["headRefName"].as_str().unwrap();
                let commit = std::fs::read_to_string(remote.join("refs/heads").join(branch)).unwrap();
                json!({"state": if self.is_merged { "closed" } else { "open" }, "head": {"sha": commit.trim(), "ref": branch}})
            }
            ("GET", ["pulls", _, "reviews"]) => json!(self.reviews),
            ("GET", ["pulls", _, "comments"]) => json!([]),
            ("GET", ["commits", _, "status"]) => json!({"statuses": []}),
            ("GET", ["commits", _, "check-runs"]) => {
                let conclusion = if self.is_ci_red { "failure" } else { "success" };
                json!({"check_runs": [{"name": "lint", "conclusion": conclusion, "output": {"summary": "Too long a line"}}]})
            }
            _ => Value::Null,
        };
        body.into()
    }

    fn page_of_issues(&self, query: &str) -> Response {
        let page = query.strip_prefix("page=").map_or(1, |number| number.parse().unwrap());
        let listed: Vec<_> = self.issues.iter().filter(|it| it["labels"] != json!([])).collect();
        let pages: Vec<_> = listed.chunks(self.issues_on_a_page.max(1)).collect();
        let mut response = Response::from(json!(pages.get(page - 1).copied().unwrap_or_default()));
        if page < pages.len() {
            response.header = format!("link: <{API}/issues?page={}>; rel=\"next\"\r\n", page + 1);
        }
        response
    }

    fn graphql(&mut self, request: &Value) -> Value {
        let query = request["query"].as_str().unwrap();
        let variables = &request["variables"];
        let url = |number: usize| format!("{SITE}/pull/{number}");
        if query.contains("userContentEdits") {
            let number: usize = variables["id"].as_str().unwrap().parse().unwrap();
            json!({"node": {"userContentEdits": {"nodes": self.issues[number - 1]["edits"]}}})
        } else if query.contains("createPullRequest") {
            self.pull_requests.push(variables["input"].clone());
            json!({"createPullRequest": {"pullRequest": {"id": "1", "url": url(self.pull_requests.len())}}})
        } else if query.contains("pullRequests(") {
            let mut nodes = Vec::new();
            for (number, open) in (1..).zip(&self.pull_requests) {
                if open["headRefName"] == variables["headBranch"] {
                    nodes.push(json!({"number": number, "url": url(number), "body": open["body"]}));
                }
            }
            json!({"repository": {"pullRequests": {"nodes": nodes}}})
        } else {
            json!({"repository": {
                "id": "1", "name": "app", "owner": {"login": "team"}, "viewerPermission": "WRITE", "defaultBranchRef": {"name": "main"},
            }})
        }
    }
}
