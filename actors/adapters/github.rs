//! GitHub's API through `gh api`, with its paging and its rate limits. `gh` holds the token.

use std::{
    collections::HashMap,
    sync::{Mutex, MutexGuard, PoisonError},
    time::{Duration, Instant},
};

use jiff::Timestamp;
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::Value;
use tempfile::NamedTempFile;

use crate::{
    git::wait_in_headers,
    model::{Error, ErrorCode, IoContext, Result},
    own_commands::OwnCommands,
};

/// GitHub asks for this much time between requests that change something.
const PAUSE_BETWEEN_CHANGES: Duration = Duration::from_secs(1);
/// The first wait after a rate limit that names no time. Each further one is twice as long.
const FIRST_WAIT: Duration = Duration::from_secs(60);
const LONGEST_WAIT: Duration = Duration::from_secs(65 * 60);
/// How long a person's permission is remembered.
const PERMISSION_LIFETIME: Duration = Duration::from_secs(60);
const MOST_PAGES: usize = 100;

/// GitHub's limits are those of the user, so every tracker and pull request of this process heeds the same one.
static RATE_LIMIT: Mutex<RateLimit> = Mutex::new(RateLimit {
    until: None,
    refusals_in_a_row: 0,
});

/// What GitHub's replies have said of its rate limit.
struct RateLimit {
    /// The time before which no request is made.
    until: Option<Instant>,
    refusals_in_a_row: u32,
}

impl RateLimit {
    fn of_this_process() -> MutexGuard<'static, Self> {
        RATE_LIMIT.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Whether requests must still wait.
    fn holds(&self) -> bool {
        self.until.is_some_and(|until| Instant::now() < until)
    }

    /// Takes note of a response, and of the wait that its headers ask for.
    fn note(&mut self, is_a_refusal: bool, asked_for: Option<Duration>) {
        let doubled = FIRST_WAIT * 2u32.pow(self.refusals_in_a_row.min(6));
        if let Some(wait) = asked_for.or(is_a_refusal.then_some(doubled)) {
            self.until = Some(Instant::now() + wait.min(LONGEST_WAIT));
        }
        self.refusals_in_a_row = if is_a_refusal { self.refusals_in_a_row + 1 } else { 0 };
    }
}

/// One repository on GitHub. A call never waits for a rate limit: it fails until the limit has lifted.
pub struct GitHub {
    commands: OwnCommands,
    /// The domain name of the GitHub server. With `None`, it is the one that `gh` chooses.
    host: Option<String>,
    /// `OWNER/NAME`, or the placeholders that `gh` fills from the folder's remote.
    repository: String,

    last_change: Option<Instant>,
    /// The permissions that were asked for lately, by login.
    permissions: HashMap<String, KnownPermission>,
}

/// GitHub's answer to whether a person may write to the repository.
struct KnownPermission {
    may_write: bool,
    asked_at: Instant,
}

/// A person or an app. GitHub gives `null` for an account that was deleted.
#[derive(Clone, Debug, Deserialize)]
pub struct User {
    pub login: String,
}

/// What `gh api --include` printed.
#[derive(Debug, PartialEq)]
struct Response<'a> {
    status: u16,
    next_page: Option<String>,
    body: &'a str,
}

/// A response that is a success.
struct Page {
    body: Value,
    next_page: Option<String>,
}

impl GitHub {
    /// The repository that the remote of the commands' folder names.
    pub fn of_the_folder(commands: OwnCommands) -> Self {
        Self {
            commands,
            host: None,
            repository: "{owner}/{repo}".into(),

            last_change: None,
            permissions: HashMap::new(),
        }
    }

    /// The repository of a pull request, whose address is `https://HOST/OWNER/NAME/pull/NUMBER`, and that number.
    pub fn of_a_pull_request(commands: OwnCommands, url: &str) -> Result<(Self, u64)> {
        let parse = || {
            let (host, page) = url.split_once("://")?.1.split_once('/')?;
            let (repository, number) = page.rsplit_once("/pull/")?;
            let github = Self {
                host: Some(host.to_owned()),
                repository: repository.to_owned(),
                ..Self::of_the_folder(commands)
            };
            Some((github, number.parse().ok()?))
        };
        parse().ok_or_else(|| ErrorCode::Usage.because(format!("{url} is not the address of a pull request")))
    }

    /// Reads one thing, by its path below the repository's. There is none if GitHub says that it is not there.
    pub fn get<T: DeserializeOwned>(&mut self, path: &str) -> Result<Option<T>> {
        let page = self.call("GET", &self.endpoint(path), None)?;
        page.map(|page| read(path, page.body)).transpose()
    }

    /// Reads every page of a list. `field` names the list in a reply that is an object.
    pub fn list<T: DeserializeOwned>(&mut self, path: &str, field: Option<&str>) -> Result<Vec<T>> {
        let separator = if path.contains('?') { '&' } else { '?' };
        let mut address = self.endpoint(&format!("{path}{separator}per_page=100"));
        let mut items = Vec::new();
        for _ in 0..MOST_PAGES {
            let mut page = self.call("GET", &address, None)?.ok_or_else(|| not_found(path))?;
            let list = match field.and_then(|field| page.body.get_mut(field)) {
                Some(list) => list.take(),
                None => page.body,
            };
            items.extend(read::<Vec<T>>(path, list)?);
            match page.next_page {
                Some(next) => address = next,
                None => return Ok(items),
            }
        }
        Err(ErrorCode::Io.because(format!("GitHub's list {path} has more than {MOST_PAGES} pages")))
    }

    /// Creates or changes something. There is no result if GitHub says that it is not there.
    pub fn change<T: DeserializeOwned>(&mut self, method: &str, path: &str, body: &Value) -> Result<Option<T>> {
        if let Some(last) = self.last_change {
            std::thread::sleep(PAUSE_BETWEEN_CHANGES.saturating_sub(last.elapsed()));
        }
        let page = self.call(method, &self.endpoint(path), Some(body));
        self.last_change = Some(Instant::now());
        page?.map(|page| read(path, page.body)).transpose()
    }

    /// Runs a GraphQL query, and returns its `data`.
    pub fn query(&mut self, request: &Value) -> Result<Value> {
        let mut page = self
            .call("POST", "graphql", Some(request))?
            .ok_or_else(|| not_found("graphql"))?;
        Ok(page.body.get_mut("data").map(Value::take).unwrap_or_default())
    }

    /// Whether this person has write access to the repository.
    pub fn may_write(&mut self, user: Option<&User>) -> Result<bool> {
        #[derive(Deserialize)]
        struct Access {
            /// GitHub gives the role `maintain` as `write` here, and `triage` as `read`.
            permission: String,
        }
        let Some(User { login }) = user else { return Ok(false) };
        self.permissions
            .retain(|_, known| known.asked_at.elapsed() < PERMISSION_LIFETIME);
        if let Some(known) = self.permissions.get(login) {
            return Ok(known.may_write);
        }
        let access: Option<Access> = self.get(&format!("collaborators/{}/permission", escaped(login)))?;
        let may_write = access.is_some_and(|access| ["admin", "write"].contains(&access.permission.as_str()));
        let asked_at = Instant::now();
        self.permissions
            .insert(login.clone(), KnownPermission { may_write, asked_at });
        Ok(may_write)
    }

    fn endpoint(&self, path: &str) -> String {
        format!("repos/{}/{path}", self.repository)
    }

    /// Makes one request. Returns `None` if GitHub says that the thing is not there.
    fn call(&mut self, method: &str, endpoint: &str, body: Option<&Value>) -> Result<Option<Page>> {
        let limited =
            || ErrorCode::Io.because("GitHub's rate limit is reached; it is asked again when that has lifted");
        if RateLimit::of_this_process().holds() {
            return Err(limited());
        }
        let mut gh = self.commands.command("gh");
        gh.args(["api", endpoint, "--method", method, "--include"])
            .envs([("GH_PROMPT_DISABLED", "1"), ("GH_NO_UPDATE_NOTIFIER", "1")])
            .env_remove("GH_FORCE_TTY")
            .env_remove("CLICOLOR_FORCE");
        if let Some(host) = &self.host {
            gh.args(["--hostname", host]);
        }
        // From a file, unlike from stdin, `gh` sends a body with its length, and can send it again after a redirect.
        let body_file = body.map(write_to_a_file).transpose()?;
        if let Some(file) = &body_file {
            gh.arg("--input").arg(file.path());
        }
        let output = self.commands.output("`gh api`", gh, "")?;
        let printed = String::from_utf8_lossy(&output.stdout).replace("\r\n", "\n");
        let Some(response) = Response::parse(&printed) else {
            return Err(self.commands.failure("`gh api`", &output));
        };

        // A response that uses up the limit says so too, and the next request must then wait.
        let asked_for = wait_in_headers(&printed, Timestamp::now());
        let is_limited = !output.status.success() && response.is_a_rate_limit(asked_for);
        RateLimit::of_this_process().note(is_limited, asked_for);

        match response.status {
            _ if is_limited => Err(limited()),
            404 | 410 => Ok(None),
            _ if !output.status.success() => Err(self.commands.failure("`gh api`", &output)),
            _ => Ok(Some(Page {
                body: serde_json::from_str(response.body)
                    .map_err(|cause| ErrorCode::Io.because(format!("GitHub's reply is not JSON: {cause}")))?,
                next_page: response.next_page,
            })),
        }
    }
}

impl<'a> Response<'a> {
    fn parse(printed: &'a str) -> Option<Self> {
        let (head, body) = printed.split_once("\n\n")?;
        let mut lines = head.lines();
        let status = lines.next()?.strip_prefix("HTTP/")?.split(' ').nth(1)?.parse().ok()?;
        let mut next_page = None;
        for (name, value) in lines.filter_map(|line| line.split_once(':')) {
            if name.eq_ignore_ascii_case("link") {
                next_page = next_page.or(next_link(value));
            }
        }
        Some(Self {
            status,
            next_page,
            body,
        })
    }

    /// Whether this failure is a rate limit. REST answers one with 403 or 429, and GraphQL with 200 and an error.
    fn is_a_rate_limit(&self, asked_for: Option<Duration>) -> bool {
        let says_so = asked_for.is_some() || self.body.to_lowercase().contains("rate limit");
        self.status == 429 || matches!(self.status, 200 | 403) && says_so
    }
}

/// The address of the next page, from a header such as `<https://…?page=2>; rel="next", <…>; rel="last"`.
fn next_link(header: &str) -> Option<String> {
    let mut links = header.split('<').filter_map(|link| link.split_once('>'));
    let (address, _) = links.find(|(_, relation)| relation.contains(r#"rel="next""#))?;
    address.starts_with("http").then(|| address.to_owned())
}

/// The text as one part of a path or a query.
pub fn escaped(text: &str) -> String {
    percent_encoding::utf8_percent_encode(text, percent_encoding::NON_ALPHANUMERIC).to_string()
}

fn write_to_a_file(body: &Value) -> Result<NamedTempFile> {
    let write = || -> std::io::Result<NamedTempFile> {
        let file = NamedTempFile::new()?;
        std::fs::write(file.path(), body.to_string())?;
        Ok(file)
    };
    write().cannot("write to", &std::env::temp_dir())
}

fn read<T: DeserializeOwned>(path: &str, body: Value) -> Result<T> {
    serde_json::from_value(body)
        .map_err(|cause| ErrorCode::Io.because(format!("cannot read GitHub's reply for {path}: {cause}")))
}

fn not_found(path: &str) -> Error {
    ErrorCode::NotFound.because(format!("GitHub has no {path} here, or `gh` has no access to it"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_next_page_is_found_among_the_other_links() {
        let printed = "HTTP/2.0 200 OK\nLink: <https://h/i?labels=a,b&page=1>; rel=\"prev\", <https://h/i?page=3>; rel=\"next\"\n\n[]";
        let expected = Response {
            status: 200,
            next_page: Some("https://h/i?page=3".into()),
            body: "[]",
        };
        assert_eq!(Response::parse(printed), Some(expected));
        assert_eq!(Response::parse("error connecting to the host\n\n"), None);
    }

    #[test]
    fn a_refusal_is_a_rate_limit_only_if_it_says_so() {
        let is_limit = |status, body, seconds: Option<u64>| {
            let next_page = None;
            Response {
                status,
                next_page,
                body,
            }
            .is_a_rate_limit(seconds.map(Duration::from_secs))
        };
        assert!(is_limit(403, "You have exceeded a secondary rate limit", None));
        assert!(is_limit(403, "", Some(30)) && is_limit(429, "", None));
        assert!(!is_limit(403, "Resource not accessible by integration", None));
    }
}
