//! The web page, over HTTP and in Chromium.

use std::io::Write;

use nix::sys::signal::Signal;
use ureq::{Agent, Body, http::Response};

use crate::fleet::*;

const HOSTILE: &str = "<img src=x onerror=alert(1)><script>&amp;";

/// The page as a browser has it after opening the printed URL, for the project's newest batch.
struct Page {
    _web: Running,
    agent: Agent,
    origin: String,
    folder: String,
    cookie: String,
    batch: String,
}

impl Page {
    fn open(fleet: &Fleet) -> Self {
        let (web, url) = fleet.start_page();
        let config = Agent::config_builder()
            .proxy(None)
            .max_redirects(0)
            .http_status_as_error(false);
        let agent = Agent::from(config.build());
        let welcome = agent.get(&url).call().unwrap();
        let header = |name: &str| welcome.headers()[name].to_str().unwrap().to_owned();
        has(
            header("set-cookie"),
            &format!("Path={}; HttpOnly; SameSite=Strict", header("location")),
        );
        Self {
            _web: web,
            origin: url.split_once("/?").unwrap().0.to_owned(),
            folder: header("location"),
            cookie: header("set-cookie").split_once(';').unwrap().0.to_owned(),
            batch: text(&fleet.status()["batchId"]).to_owned(),
            agent,
        }
    }

    fn url(&self, view: &str, query: &str) -> String {
        format!("{}{}{view}?batch={}&{query}", self.origin, self.folder, self.batch)
    }

    fn get(&self, view: &str, query: &str) -> Response<Body> {
        self.agent
            .get(self.url(view, query))
            .header("cookie", &self.cookie)
            .call()
            .unwrap()
    }

    #[track_caller]
    fn view(&self, view: &str, query: &str) -> String {
        body(self.get(view, query), 200)
    }

    fn post_from(&self, origin: &str, action: &Value) -> Response<Body> {
        let request = self
            .agent
            .post(self.url("act", ""))
            .header("cookie", &self.cookie)
            .header("origin", origin);
        request
            .content_type("application/json")
            .send(action.to_string())
            .unwrap()
    }

    #[track_caller]
    fn act(&self, action: Value, status: u16) -> String {
        body(self.post_from(&self.origin, &action), status)
    }
}

#[track_caller]
fn body(mut response: Response<Body>, status: u16) -> String {
    let text = response.body_mut().read_to_string().unwrap();
    assert_eq!(response.status(), status, "{text}");
    text
}

/// The query of the first address in an attribute of this name.
#[track_caller]
fn query_in(html: &str, attribute: &str) -> String {
    let (_, rest) = html
        .split_once(&format!("{attribute}=\""))
        .unwrap_or_else(|| panic!("no {attribute} in {html}"));
    let fields = rest.split_once('"').unwrap().0.split("&amp;");
    fields.skip(2).collect::<Vec<_>>().join("&")
}

fn decision(mark: &str, change: &str) -> Value {
    json!({"action": "decide", "mark": mark, "change": change, "comment": "Again, please"})
}

#[test]
fn nothing_changes_without_the_cookie_by_get_or_from_another_origin() {
    let fleet = Fleet::new();
    fleet.run_queue([fleet.writer("a", json!({}))], json!({}), json!({}), 0);
    let page = Page::open(&fleet);
    let reject = decision("rejected", "a@1");
    for view in ["", "batch", "updates", "page.js"] {
        body(page.agent.get(page.url(view, "")).call().unwrap(), 401);
    }
    body(page.get("act", "action=decide&mark=rejected&change=a@1"), 405);
    body(page.post_from("http://127.0.0.1:1", &reject), 403);
    assert_eq!(fleet.status()["storedControls"], json!([]));
    for view in ["review", "report"] {
        let response = page.get(view, "");
        has(
            response.headers()["content-security-policy"].to_str().unwrap(),
            "default-src 'none'",
        );
        body(response, 200);
    }
    has(body(page.get("job", "job=%3Cb%3E"), 404), "there is no job `&lt;b&gt;`");
    let taken_port = page.origin.rsplit_once(':').unwrap().1;
    has(fleet.refusal(&["web", "--port", taken_port]), "choose another port");

    page.act(reject, 200);
    assert_eq!(fleet.status()["storedControls"], json!(["reject a"]));
}

#[test]
fn a_mark_outlasts_the_page_but_not_another_attempt() {
    let fleet = Fleet::new();
    fleet.run_queue(
        ["a", "b"].map(|id| fleet.writer(id, json!({}))),
        json!({}),
        json!({}),
        0,
    );
    has(Page::open(&fleet).act(decision("accepted", "a@1"), 200), "job=b");
    let page = Page::open(&fleet);
    has(page.view("review", ""), "1 of 2");
    has(page.view("", ""), "1 change to review");

    fleet.run(&["revise", "a", "Again"], 0);
    fleet.run(&["resume"], 0);
    has(page.view("review", ""), "0 of 2");
    has(page.act(decision("accepted", "a@1"), 422), "job a has run again");
}

#[test]
fn held_work_is_read_first_and_lands_once_it_is_accepted() {
    let fleet = Fleet::new();
    fleet.commit(
        "tests/test_a.py",
        "def test_a():\n    assert a()\n\ndef test_b():\n    assert b()\n",
    );
    let cheat = fleet.sh(
        "cheat",
        "printf 'def test_a():\\n    assert a()\\n' > tests/test_a.py",
        accepting(json!({"commands": ["test -s tests/test_a.py"]})),
    );
    fleet.run_queue([fleet.writer("a", json!({})), cheat], json!({}), no_fix_rounds(), 3);
    let page = Page::open(&fleet);
    has(page.view("review", ""), r#"id="change-cheat""#);
    has(page.view("diff", "job=cheat"), "tests/test_a.py, removed line 4");
    page.act(decision("accepted", "cheat@1"), 200);
    page.act(json!({"action": "resume"}), 200);
    fleet.run(&["wait"], 0);
    assert_eq!(fleet.landed(), ["a", "cheat"]);
}

#[test]
fn a_batch_that_was_stopped_from_the_page_goes_on_from_it() {
    let fleet = Fleet::new();
    let run = fleet.start(&[
        "run",
        &fleet.queued(
            [fleet.sh("a", "hold a; echo a > a.txt", json!({}))],
            json!({}),
            json!({}),
        ),
    ]);
    fleet.until_held("a");
    let page = Page::open(&fleet);
    page.act(json!({"action": "budget", "tokens": "777"}), 200);
    has(page.view("batch", ""), "of 777");
    page.act(json!({"action": "stop"}), 200);
    run.ends_with(3);
    has(page.view("batch", ""), "The batch is stopped");
    fleet.release("a");
    page.act(json!({"action": "resume"}), 200);
    fleet.run(&["wait"], 0);
    assert_eq!(fleet.landed(), ["a"]);
}

#[test]
fn a_rejection_in_a_plain_batch_is_undone_in_the_checkout() {
    let fleet = Fleet::new();
    fleet.run(
        &[
            "run",
            &fleet.plain(["a", "b"].map(|id| fleet.writer(id, json!({}))), json!({})),
        ],
        0,
    );
    let page = Page::open(&fleet);
    page.act(decision("rejected", "a@1"), 200);
    assert_eq!(
        ["a.txt", "b.txt"].map(|file| fleet.dir.join(file).exists()),
        [false, true]
    );
    has(page.view("finish", ""), r#"<b class="rejected">1</b>"#);
}

#[test]
fn a_batch_that_has_spent_its_budget_goes_on_with_a_larger_one() {
    let fleet = Fleet::new();
    let jobs = ["a", "b"].map(|id| fleet.writer(id, json!({})));
    fleet.run_queue(jobs, json!({}), json!({"concurrency": 1, "budget": {"tokens": 100}}), 3);
    let page = Page::open(&fleet);
    has(page.view("", ""), r#"name="tokens" value="#);
    has(
        page.act(json!({"action": "resume", "tokens": "plenty"}), 422),
        "budget.tokens",
    );
    page.act(json!({"action": "resume", "tokens": "1000"}), 200);
    fleet.run(&["wait"], 0);
    assert_eq!(fleet.landed(), ["a", "b"]);
}

#[test]
fn a_long_diff_and_a_long_transcript_come_a_part_at_a_time() {
    let fleet = Fleet::new();
    let status = fleet.run_queue([fleet.sh("a", "seq 1000 > a.txt", json!({}))], json!({}), json!({}), 0);
    let line = |number: u32| {
        format!(
            "{}\n",
            json!({"message": {"role": "user", "content": format!("entry {number}.")}})
        )
    };
    let mut session = std::fs::File::create(artifact(&status, "attempts/a/attempt-1/session.jsonl")).unwrap();
    session
        .write_all((1..=150).map(line).collect::<String>().as_bytes())
        .unwrap();
    let page = Page::open(&fleet);

    let start = page.view("diff", "job=a");
    lacks(&start, "a.txt, line 599");
    let rest = page.view("diff", &query_in(&start, "data-more"));
    has(&rest, "a.txt, line 599");
    has(&rest, "a.txt, line 1000");
    lacks(&rest, "data-more");

    let end = page.view("transcript", &query_in(&page.view("job", "job=a"), "data-source"));
    has(&end, "entry 150.");
    lacks(&end, "entry 50.");
    has(page.view("transcript", &query_in(&end, "data-more")), "entry 50.");
    session.write_all(line(151).as_bytes()).unwrap();
    let added = page.view("transcript", &query_in(&end, "data-tail"));
    has(&added, "entry 151.");
    lacks(&added, "entry 150.");
}

#[test]
fn a_job_does_not_get_into_the_page() {
    let fleet = Fleet::new();
    let (_web, url) = fleet.start_page();
    let address = url.split_once('?').unwrap().0;
    let fetch = "fetch(process.argv[1]).then((reply) => reply.status, () => 'unreachable').then(console.log)";
    let script = format!("node -e \"{fetch}\" {address} > ~/notes/reply; echo done > a.txt");
    fleet.run_queue(
        [fleet.sh("a", "echo done > a.txt", accepting(json!({"commands": [script]})))],
        json!({}),
        json!({}),
        0,
    );
    // A job with a loopback of its own does not even find the port.
    assert_eq!(
        fleet.lines("reply"),
        [if has_namespaces() { "unreachable" } else { "401" }]
    );
}

#[test]
#[ignore = "needs Chromium, and `npm --prefix tests/browser ci`"]
fn a_morning_in_chromium_answers_steers_reviews_and_publishes() {
    let fleet = Fleet::new();
    fleet.commit("cart.py", "print(total)\n");
    fleet.commit("user.py", "print(name)\n");
    fleet.git(&["clone", "-q", "--bare", ".", "../remote.git"]);
    fleet.git(&["remote", "add", "origin", "../remote.git"]);
    fleet.executable(
        "bin/gh",
        r#"[ "$2" = list ] && echo '[]' || echo https://example.invalid/pull/1"#,
    );
    let to_log = |id: &str| {
        fleet.sh(
            id,
            &format!("echo \"$(sed s/print/log/ {id}.py)\" > {id}.py"),
            json!({}),
        )
    };
    let notes = format!(
        "[ $TRY = 1 ] && echo '{HOSTILE}' > '{HOSTILE}' || echo 'Plain words' > '{HOSTILE}'; report completed '{HOSTILE}'"
    );
    let asks = format!("[ $TRY = 1 ] && report blocked 'Which database? {HOSTILE}' || report completed Done");
    let may_change_nothing = accepting(json!({"requireChanges": false}));
    let jobs = [
        to_log("cart"),
        to_log("user"),
        fleet.sh("notes", &notes, json!({})),
        fleet.writer("junk", json!({})),
        fleet.sh("asker", &asks, may_change_nothing.clone()),
        fleet.job(
            "talker",
            [
                bash(&format!("echo '{HOSTILE}'; hold talk")),
                report("completed", "Nothing to do."),
            ],
            may_change_nothing,
        ),
    ];
    let run = fleet.start(&["run", &fleet.queued(jobs, json!({}), json!({}))]);
    let (web, url) = fleet.start_page();
    let mut browser = fleet.start_browser("morning.js", &[&url, HOSTILE]);
    let mut until_printed = |word: &str| {
        until(&format!("the browser had {word}"), || {
            assert!(browser.child.try_wait().unwrap().is_none(), "{}", browser.output().1);
            browser.output().0.contains(word)
        });
    };
    until_printed("steered");
    fleet.release("talk");
    has(run.ends_with(0).1, "pi-actors web");
    until_printed("finished");
    web.signal(Signal::SIGTERM);
    web.ends_with(0);
    browser.ends_with(0);

    has(fleet.prompt("asker", 2), "Use SQLite");
    has(
        fleet.prompt("notes", 2),
        &format!("In {HOSTILE}, line 1:\n> {HOSTILE}\nWrite plain words"),
    );
    has(fleet.git(&["log", BRANCH]), "Not wanted");
    assert_eq!(fleet.changed(), [HOSTILE, "cart.py", "user.py"]);
    has(
        fleet.git(&["ls-remote", "origin", BRANCH]),
        &fleet.git(&["rev-parse", BRANCH]),
    );
}
