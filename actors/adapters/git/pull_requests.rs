//! Opens and updates pull requests through `gh`, at the pace that GitHub's rate limits ask for.

use std::{io::Write, process::Output, time::Duration};

use jiff::Timestamp;
use serde::Deserialize;

use super::line;
use crate::model::{Error, ErrorCode, IoContext, Result, redact::redact, text::one_line};

/// The time that GitHub asks for between requests that change something.
const PAUSE_BETWEEN_CHANGES: Duration = Duration::from_secs(1);
/// The first wait after a rate limit that names no time. Each further one is twice as long.
const FIRST_WAIT: Duration = Duration::from_secs(60);
/// The most waits for a rate limit. Six doubling waits come to 63 minutes, which outlasts GitHub's hourly limits.
const MOST_WAITS: u32 = 6;
/// The longest wait that a reply may ask for. No limit of GitHub's lasts longer than an hour.
const LONGEST_WAIT: Duration = Duration::from_secs(65 * 60);
/// What `gh` prints when it meets a rate limit, in lower case. `gh pr` shows no headers, so the words are all there is.
const RATE_LIMIT_WORDS: [&str; 3] = ["rate limit", "submitted too quickly", "http 429"];

/// The `gh` program and the clock.
pub trait Gh {
    /// Runs `gh` with these arguments. An exit code other than 0 is no error here.
    fn run(&self, arguments: &[&str]) -> Result<Output>;
    fn now(&self) -> Timestamp;
    fn sleep(&self, time: Duration);
}

/// The pull request that a branch should have.
pub struct PullRequest {
    pub head: String,
    /// The branch to merge into. `None` stands for the repository's default branch.
    pub base: Option<String>,
    pub title: String,
    /// Whether an open request gets the title too. A person may have edited its own.
    pub replaces_title: bool,
    pub body: String,
    pub is_draft: bool,
}

/// A pull request that is open on GitHub.
#[derive(Debug, PartialEq)]
pub struct Opened {
    pub url: String,
    pub is_new: bool,
}

/// A row of `gh pr list`.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct ListedRequest {
    number: u64,
    url: String,
    #[serde(default)]
    body: String,
    #[serde(default)]
    is_cross_repository: bool,
}

/// Why a call of `gh` failed, which decides whether it is made again.
enum Failure {
    /// GitHub refused the call for now, and may have said for how long.
    RateLimited {
        error: Error,
        wait: Option<Duration>,
    },
    Other(Error),
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::Other(error)
    }
}

/// The dealings of one `publish` with GitHub.
#[derive(Default)]
pub struct PullRequests {
    has_made_a_change: bool,
    /// Whether a rate limit outlasted all the waits. GitHub may ban a client that keeps asking, so it is asked no more.
    has_given_up: bool,
}

impl PullRequests {
    /// Opens the request, or updates the open one. It waits out rate limits.
    pub fn open_or_update(&mut self, gh: &impl Gh, request: &PullRequest) -> Result<Opened> {
        let advice = "run `publish` again later";
        if self.has_given_up {
            return Err(ErrorCode::Io.because(format!("GitHub's rate limit has not lifted; {advice}")));
        }
        let mut waits_so_far = 0;
        loop {
            let (error, asked_for) = match self.try_once(gh, request) {
                Ok(opened) => return Ok(opened),
                Err(Failure::Other(error)) => return Err(error),
                Err(Failure::RateLimited { error, wait }) => (error, wait),
            };
            let Some(wait) = next_wait(asked_for, waits_so_far) else {
                self.has_given_up = true;
                return Err(ErrorCode::Io.because(format!("{error}; {advice}")));
            };
            let shown = humantime::format_duration(wait);
            tracing::warn!(
                "GitHub's rate limit is reached; {} is tried again in {shown}",
                request.head
            );
            gh.sleep(wait);
            waits_so_far += 1;
        }
    }

    /// Makes one try to open or update the request. It first looks for an open one, since a `gh pr create` that failed
    /// may still have opened one.
    fn try_once(&mut self, gh: &impl Gh, request: &PullRequest) -> Result<Opened, Failure> {
        let mut body = tempfile::NamedTempFile::new().cannot("write to", &std::env::temp_dir())?;
        body.write_all(request.body.as_bytes())
            .cannot("write to", &std::env::temp_dir())?;
        let body_file = body.path().to_string_lossy();
        let Some(open) = find_open(gh, &request.head)? else {
            self.pause_before_a_change(gh);
            return Ok(Opened {
                url: create(gh, request, &body_file)?,
                is_new: true,
            });
        };
        if open.body.trim() != request.body.trim() || request.replaces_title {
            self.pause_before_a_change(gh);
            update(gh, &open, request, &body_file)?;
        }
        Ok(Opened {
            url: open.url,
            is_new: false,
        })
    }

    fn pause_before_a_change(&mut self, gh: &impl Gh) {
        if self.has_made_a_change {
            gh.sleep(PAUSE_BETWEEN_CHANGES);
        }
        self.has_made_a_change = true;
    }
}

/// Finds the open pull request of the branch `head`.
fn find_open(gh: &impl Gh, head: &str) -> Result<Option<ListedRequest>, Failure> {
    let fields = "number,url,body,isCrossRepository";
    let printed = call(
        gh,
        "gh pr list",
        &["pr", "list", "--head", head, "--state", "open", "--json", fields],
    )?;
    let listed: Vec<ListedRequest> = serde_json::from_str(&printed)
        .map_err(|cause| ErrorCode::Io.because(format!("cannot read what `gh pr list` printed: {cause}")))?;
    // `--head` also finds a fork's branch of the same name.
    Ok(listed.into_iter().find(|request| !request.is_cross_repository))
}

/// Opens the request, and returns its address.
fn create(gh: &impl Gh, request: &PullRequest, body_file: &str) -> Result<String, Failure> {
    let mut arguments = vec!["pr", "create", "--head", &request.head, "--title", &request.title];
    arguments.extend(["--body-file", body_file]);
    if let Some(base) = &request.base {
        arguments.extend(["--base", base]);
    }
    if request.is_draft {
        arguments.push("--draft");
    }
    let printed = call(gh, "gh pr create", &arguments)?;
    Ok(printed.lines().next_back().unwrap_or_default().to_owned())
}

/// Replaces a request's body through the REST API. Before gh 2.82.1, `gh pr edit` also asks for classic projects, which
/// GitHub refuses.
fn update(gh: &impl Gh, open: &ListedRequest, request: &PullRequest, body_file: &str) -> Result<(), Failure> {
    let unreadable = || ErrorCode::Io.because(format!("`gh pr list` printed {}, which is no pull request", open.url));
    // The address is `https://HOST/OWNER/REPOSITORY/pull/NUMBER`. `gh api` does not take the host from the remote.
    let (_scheme, address) = open.url.split_once("://").ok_or_else(unreadable)?;
    let (host, page) = address.split_once('/').ok_or_else(unreadable)?;
    let (repository_and_slash, _number) = page.rsplit_once("pull/").ok_or_else(unreadable)?;
    let endpoint = format!("repos/{repository_and_slash}pulls/{}", open.number);
    let body = format!("body=@{body_file}");
    let title = format!("title={}", request.title);
    let mut arguments = vec![
        "api",
        &endpoint,
        "--hostname",
        host,
        "--method",
        "PATCH",
        "--field",
        &body,
        "--include",
    ];
    if request.replaces_title {
        arguments.extend(["--raw-field", &title]);
    }
    call(gh, "gh api", &arguments)?;
    Ok(())
}

/// Runs `gh`, and returns what it printed. `name` is what an error calls the command.
fn call(gh: &impl Gh, name: &str, arguments: &[&str]) -> Result<String, Failure> {
    let output = gh.run(arguments)?;
    let stdout = line(&output.stdout);
    let stderr = line(&output.stderr);
    if output.status.success() {
        return Ok(stdout);
    }
    let why = if stderr.is_empty() {
        output.status.to_string()
    } else {
        redact(&one_line(&stderr, 1000))
    };
    let error = ErrorCode::Io.because(format!("`{name}` failed: {why}"));
    let complaint = stderr.to_lowercase();
    if RATE_LIMIT_WORDS.iter().any(|words| complaint.contains(words)) {
        return Err(Failure::RateLimited {
            error,
            wait: wait_in_headers(&stdout, gh.now()),
        });
    }
    Err(Failure::Other(error))
}

/// The wait that a reply's headers ask for, from what `gh api --include` printed.
pub(crate) fn wait_in_headers(printed: &str, now: Timestamp) -> Option<Duration> {
    let number_in = |wanted: &str| {
        let mut headers = printed
            .lines()
            .take_while(|line| !line.is_empty())
            .filter_map(|line| line.split_once(':'));
        let (_, value) = headers.find(|(name, _)| name.eq_ignore_ascii_case(wanted))?;
        value.trim().parse::<u64>().ok()
    };
    if let Some(seconds) = number_in("retry-after") {
        return Some(Duration::from_secs(seconds));
    }
    if number_in("x-ratelimit-remaining")? > 0 {
        return None;
    }
    // A reset that seems to be past means that our clock is ahead, and then it tells nothing.
    let seconds_to_reset = number_in("x-ratelimit-reset")?.checked_sub(now.as_second().try_into().ok()?)?;
    Some(Duration::from_secs(seconds_to_reset.saturating_add(1)))
}

/// How long to wait after a rate limit, or nothing if it is time to give up.
fn next_wait(asked_for: Option<Duration>, waits_so_far: u32) -> Option<Duration> {
    let wait = asked_for.unwrap_or(FIRST_WAIT * 2u32.pow(waits_so_far));
    (waits_so_far < MOST_WAITS && wait <= LONGEST_WAIT).then_some(wait)
}

#[cfg(test)]
mod tests {
    use std::{cell::RefCell, collections::VecDeque, os::unix::process::ExitStatusExt, process::ExitStatus};

    use super::*;

    const URL: &str = "https://example.invalid/team/pull/pull/7";
    const TOO_QUICKLY: &str = "pull request create failed: GraphQL: was submitted too quickly (createPullRequest)";
    const SECONDARY_LIMIT: &str = "gh: You have exceeded a secondary rate limit. (HTTP 403)";

    /// A `gh` that gives its replies in order, and a clock that only notes each sleep.
    struct ScriptedGh {
        replies: RefCell<VecDeque<Output>>,
        log: RefCell<Vec<String>>,
    }

    impl ScriptedGh {
        fn new(replies: impl IntoIterator<Item = Output>) -> Self {
            Self {
                replies: RefCell::new(replies.into_iter().collect()),
                log: RefCell::default(),
            }
        }
    }

    impl Gh for ScriptedGh {
        fn run(&self, arguments: &[&str]) -> Result<Output> {
            self.log.borrow_mut().push(arguments[1].to_owned());
            Ok(self
                .replies
                .borrow_mut()
                .pop_front()
                .expect("gh is called once too often"))
        }

        fn now(&self) -> Timestamp {
            Timestamp::from_second(1000).unwrap()
        }

        fn sleep(&self, time: Duration) {
            self.log.borrow_mut().push(format!("{}s", time.as_secs()));
        }
    }

    fn prints(stdout: &str) -> Output {
        Output {
            status: ExitStatus::from_raw(0),
            stdout: stdout.into(),
            stderr: Vec::new(),
        }
    }

    fn fails(stdout: &str, stderr: &str) -> Output {
        Output {
            status: ExitStatus::from_raw(1 << 8),
            stdout: stdout.into(),
            stderr: stderr.into(),
        }
    }

    fn lists(body: &str) -> Output {
        prints(&serde_json::json!([{"number": 7, "url": URL, "body": body}]).to_string())
    }

    fn request() -> PullRequest {
        PullRequest {
            replaces_title: false,
            head: "work".into(),
            base: None,
            title: "Work".into(),
            body: "New.\n".into(),
            is_draft: false,
        }
    }

    #[test]
    fn changes_are_a_second_apart_and_a_body_that_is_the_same_is_not_sent() {
        let gh = ScriptedGh::new([prints("[]"), prints(URL), lists("New."), lists("Old."), prints("")]);
        let mut requests = PullRequests::default();
        for is_new in [true, false, false] {
            assert_eq!(
                requests.open_or_update(&gh, &request()).unwrap(),
                Opened {
                    url: URL.into(),
                    is_new
                }
            );
        }
        assert_eq!(
            gh.log.take(),
            ["list", "create", "list", "list", "1s", "repos/team/pull/pulls/7"]
        );
    }

    #[test]
    fn a_request_that_was_opened_in_spite_of_a_refusal_is_not_opened_again() {
        let gh = ScriptedGh::new([prints("[]"), fails("", TOO_QUICKLY), lists("New.")]);
        assert_eq!(
            PullRequests::default().open_or_update(&gh, &request()).unwrap().url,
            URL
        );
        assert_eq!(gh.log.take(), ["list", "create", "60s", "list"]);
    }

    #[test]
    fn the_waits_double_and_after_the_last_github_is_left_alone() {
        let gh = ScriptedGh::new(vec![fails("", "GraphQL: API rate limit exceeded for user ID 1."); 7]);
        let mut requests = PullRequests::default();
        for _ in 0..2 {
            assert!(
                requests
                    .open_or_update(&gh, &request())
                    .unwrap_err()
                    .message
                    .contains("again later")
            );
        }
        let waits: Vec<_> = gh.log.take().into_iter().filter(|entry| entry != "list").collect();
        assert_eq!(waits, ["60s", "120s", "240s", "480s", "960s", "1920s"]);
    }

    #[test]
    fn the_headers_say_how_long_to_wait() {
        for (headers, wait) in [
            (
                "Retry-After: 17\r\nX-Ratelimit-Remaining: 0\r\nX-Ratelimit-Reset: 1300",
                "17s",
            ),
            ("X-Ratelimit-Remaining: 0\r\nX-Ratelimit-Reset: 1300", "301s"),
            ("X-Ratelimit-Remaining: 9\r\nX-Ratelimit-Reset: 1300", "60s"),
            ("X-Ratelimit-Remaining: 0\r\nX-Ratelimit-Reset: 900", "60s"),
        ] {
            let refusal = fails(
                &format!("HTTP/2.0 403 Forbidden\n{headers}\r\n\r\n{{}}"),
                SECONDARY_LIMIT,
            );
            let gh = ScriptedGh::new([lists("Old."), refusal, lists("Old."), prints("")]);
            PullRequests::default().open_or_update(&gh, &request()).unwrap();
            assert_eq!(gh.log.take()[2], wait, "{headers}");
        }
    }

    #[test]
    fn neither_another_failure_nor_an_endless_wait_is_retried() {
        let endless = fails(
            &format!("HTTP/2.0 403 Forbidden\nRetry-After: {}\r\n", u64::MAX),
            SECONDARY_LIMIT,
        );
        for refusal in [
            fails("", "gh: Resource not accessible by integration (HTTP 403)"),
            endless,
        ] {
            let gh = ScriptedGh::new([lists("Old."), refusal]);
            assert!(
                PullRequests::default()
                    .open_or_update(&gh, &request())
                    .unwrap_err()
                    .message
                    .contains("HTTP 403")
            );
            assert_eq!(gh.log.take().len(), 2);
        }
    }
}
