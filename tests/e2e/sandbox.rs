//! What the kernel keeps a job from, under each mechanism that this machine has, and what it must leave working.

use std::{
    fs,
    net::TcpListener,
    os::unix::{fs::PermissionsExt, net::UnixListener},
};

use nix::libc::{SYS_landlock_create_ruleset, SYS_unshare};
use serde_json::{Value, json};

use crate::{shortcuts::shell_job, support::*};

/// A project with the default sandbox, and one more file to read: the one by which a script answers its preflight.
fn confined_project() -> Project {
    let mut project = Project::new().without_sandbox_settings();
    let read = json!([project.notes.join("initial-models.json")]).to_string();
    project.env.insert("PI_ACTORS__SANDBOX__READ".into(), read.into());
    project
}

/// A [`confined_project`] for each mechanism. Landlock is met as under Docker's default profile.
pub(crate) fn mechanisms() -> Vec<(&'static str, Project)> {
    let found = Vec::from_iter(has_namespaces().then(|| ("namespaces", confined_project())));
    // SAFETY: with this flag, the call only returns Landlock's version.
    let has_landlock = unsafe { nix::libc::syscall(SYS_landlock_create_ruleset, 0, 0, 1) } >= 3;
    let without_mounts = has_landlock.then(|| confined_project().refusing(&[SYS_unshare]));
    let found: Vec<_> = found
        .into_iter()
        .chain(without_mounts.map(|project| ("Landlock", project)))
        .collect();
    assert!(
        !found.is_empty(),
        "this machine has no sandbox; `cargo run -- doctor` says why"
    );
    found
}

/// Nothing on a machine with no namespaces, where such a batch must be refused instead.
pub(crate) fn with_namespaces(plan_keys: Value) -> Option<Project> {
    let project = confined_project();
    if !has_namespaces() {
        has(
            project.refusal(&["run", &project.plan([json!({"prompt": "x"})], plan_keys)]),
            "--no-sandbox",
        );
    }
    has_namespaces().then_some(project)
}

fn finding(project: &Project) -> Value {
    let printed = project
        .command(&["doctor", "--json"])
        .env("PI_ACTORS__WORKER__COMMAND", json!([STAND_IN]).to_string())
        .output();
    let all: Value = serde_json::from_slice(&printed.unwrap().stdout).unwrap();
    all["findings"]
        .as_array()
        .unwrap()
        .iter()
        .find(|finding| finding["subject"] == "sandbox")
        .unwrap()
        .clone()
}

pub(crate) fn queue(more: Value) -> Value {
    merged(
        json!({"queue": {"branch": "landed"}, "manager": {"enabled": false}, "retry": {"fixRounds": 0}}),
        more,
    )
}

#[test]
fn pi_its_shell_setup_and_every_check_write_only_in_the_job() {
    for (name, project) in mechanisms() {
        let project = project.with_default_sandbox();
        let places = "~/.bashrc $PI_JOB_PROJECT_DIR/stray $PI_JOB_PROJECT_DIR/.git/hooks/stray $PI_JOB_PROJECT_DIR/.pi/jobs/stray \
            ../stray $PI_CODING_AGENT_DIR/extensions/stray.ts $PI_CODING_AGENT_DIR/bin/stray ~/.cargo/bin/stray ~/.cache/stray";
        project.file("agent/extensions/mine.ts", "");
        project.file(".cargo/bin/mine", "");
        let stray = format!(
            "touch {places}; echo stray | tee -a ~/.gitconfig $PI_CODING_AGENT_DIR/auth.json; rm ~/.cargo/bin/mine; touch a"
        );
        let by_tool = |path: &str| write(project.home.join(path).to_str().unwrap(), "stray");
        let replies = [
            bash(&stray),
            by_tool("stray"),
            by_tool("agent/auth.json"),
            by_tool("agent/prompts/stray.md"),
            done(),
        ];
        let plan = queue(json!({"queue": {"setup": [stray.replace("touch a", "true")], "checks": [stray]}}));
        let row = project.run_one(replies, accepting(json!({"commands": [stray]})), plan, 0);
        let found = project
            .program("sh")
            .args([
                "-c",
                "cd; find . -name '*stray*' -o -name .bashrc; grep -l stray .gitconfig agent/*.json",
            ])
            .output();
        assert_eq!(String::from_utf8_lossy(&found.unwrap().stdout), "", "{name}");
        assert!(project.home.join(".cargo/bin/mine").exists());
        has(
            &row["warnings"],
            r#".bashrc; to allow that, create it, and add \"~/.bashrc\" to sandbox.write"#,
        );
    }
}

#[test]
fn a_listed_path_is_writable_and_a_failed_check_names_the_entry_that_it_lacks() {
    for (_, project) in mechanisms() {
        project.file("data/old", "");
        let contract = accepting(json!({"commands": ["touch ~/data/new"]}));
        let status = project.batch([shell_job("a", "touch a", contract)], queue(json!({})), 1);
        has(&job(&status, "a")["reason"], r#"add \"~/data\" to sandbox.write"#);
        project.run(&["rerun", "failed", "--set", r#"sandbox.write=["~/data"]"#], 0);
        assert!(project.home.join("data/new").exists());
    }
}

#[test]
fn credentials_and_sockets_are_out_of_reach_even_in_a_home_folder_that_is_opened() {
    for (name, mut project) in mechanisms() {
        let (agent, _listening) = (
            project.home.join("agent.sock"),
            UnixListener::bind(project.home.join("agent.sock")).unwrap(),
        );
        project.env.insert("SSH_AUTH_SOCK".into(), agent.into());
        for file in [".ssh/id", "dotfiles/netrc", ".aws/credentials", ".config/gh/hosts.yml"] {
            project.file(file, "made-up-key");
        }
        project.file(
            "agent/auth.json",
            r#"{"other": {"type": "api_key", "key": "made-up-key"}}"#,
        );
        std::os::unix::fs::symlink("dotfiles/netrc", project.home.join(".netrc")).unwrap();
        project.file(".config/tool", "ordinary-settings");
        project.file("elsewhere/file", "ordinary-file");
        let elsewhere = tempfile::NamedTempFile::new().unwrap();
        fs::write(&elsewhere, "ordinary-temporary").unwrap();
        let dial = "node -e 'net.connect(process.argv[1]).on(`connect`, () => { console.log(`re`+`ached`); process.exit() }).on(`error`, () => {})'";
        let look = format!(
            "cd; cat .ssh/id .netrc .aws/* .config/gh/* agent/auth.json .config/tool elsewhere/file {}; {dial} $SSH_AUTH_SOCK",
            elsewhere.path().display()
        );
        let read = |path: &str| tool("read", json!({"path": path}));
        let search = tool("grep", json!({"pattern": "made-up", "path": "~"}));
        let replies = [
            bash(&look),
            read("~/.ssh/id"),
            read("~/agent/auth.json"),
            search,
            write("a", ""),
            done(),
        ];
        let check = format!("! ({look}) | grep -e made-up -e 're.ched'");
        project.run_one(
            replies,
            accepting(json!({"commands": [check]})),
            queue(json!({"worker": {"tools": ["+grep"]}, "sandbox": {"read": ["~"]}})),
            0,
        );
        let told = project.last_told("a");
        assert!(
            !told.contains("made-up-key") && !told.contains("reached"),
            "{name}: {told}"
        );
        for part in ["ordinary-settings", "ordinary-file", "ordinary-temporary"] {
            has(&told, part);
        }
    }
}

#[test]
fn a_hidden_entry_of_tmp_is_not_in_a_jobs_own_and_a_hidden_file_in_a_shown_one_is_empty() {
    let Some(project) = with_namespaces(json!({"worker": {"inPlace": true}})) else {
        return;
    };
    let [hidden, shown] = [(); 2].map(|()| tempfile::tempdir_in("/tmp").unwrap());
    let [key, deeper, ordinary] = [
        hidden.path().join("key"),
        shown.path().join("key"),
        shown.path().join("ordinary"),
    ];
    for file in [&key, &deeper, &ordinary].iter() {
        fs::write(file, "text").unwrap();
    }
    let check = r#"test ! -e "$PLACE_1" && test ! -s "$PLACE_2" && test -s "$PLACE_3""#;
    let env = json!({"PLACE_1": hidden.path(), "PLACE_2": deeper, "PLACE_3": ordinary});
    let keys = json!({"sandbox": {"hide": [hidden.path(), deeper]}, "worker": {"command": [STAND_IN], "env": env}});
    project.run_one(
        [],
        json!({"prompt": "stand-in: report", "acceptance": {"commands": [check]}}),
        keys,
        0,
    );
}

#[test]
fn a_job_that_may_write_the_temporary_folder_cannot_change_our_extension() {
    let mut project = Project::new().with_default_sandbox();
    let temp = tempfile::Builder::new().prefix("t").tempdir_in("/var/tmp").unwrap();
    project.env.insert("TMPDIR".into(), temp.path().into());
    let script = format!(
        "cd {}; touch allowed; cd pi-actors-*/extension && touch planted",
        temp.path().display()
    );
    let plan = project.plan(
        [project.job("a", [bash(&script), done()], json!({}))],
        json!({"sandbox": {"write": [temp.path()]}}),
    );
    if has_namespaces() {
        project.run(&["run", &plan], 0);
        assert!(temp.path().join("allowed").exists());
        has(project.last_told("a"), "'planted': Read-only file system");
    } else {
        has(project.refusal(&["run", &plan]), "cannot protect");
    }
}

#[test]
fn a_job_cannot_reach_a_supervisor_that_started_after_it() {
    for (_, mut project) in mechanisms() {
        // Outside `/tmp`, which namespaces would replace as a whole.
        let temp = tempfile::Builder::new().prefix("t").tempdir_in("/var/tmp").unwrap();
        project.env.insert("TMPDIR".into(), temp.path().into());
        project.file("gates/.keep", "");
        let ask = "node -e 'const to = net.connect(process.argv[1]).on(`error`, () => {}); to.write(`{}\\n`); to.pipe(process.stdout)'";
        let script = format!(
            "touch ~/gates/at; until [ -e ~/gates/open ]; do sleep 0.05; done; for socket in {}/pi-actors-socket-*/*/socket; do {ask} $socket; done > heard",
            temp.path().display()
        );
        let run = project.start_batch(
            [project.job("a", [bash(&script), done()], json!({}))],
            queue(json!({"sandbox": {"write": ["~/gates"]}})),
        );
        until("the job ran", || project.home.join("gates/at").exists());
        let _server = project.serve(&[]);
        assert!(
            project
                .program("sh")
                .env("HOME", temp.path())
                .args(["-c", &format!("mkdir ~/gates; touch ~/gates/open; cd; {script}")])
                .status()
                .unwrap()
                .success()
        );
        assert_eq!(project.read(temp.path().join("heard")).lines().count(), 2);
        project.file("gates/open", "");
        run.status(0);
        assert_eq!(project.git(&["show", "landed:heard"]), "");
    }
}

#[test]
fn the_supervisors_half_of_an_attempts_folder_cannot_be_written() {
    for (_, project) in mechanisms() {
        project.file(".ssh/id", "made-up-key");
        let script = "cd $PI_JOB_ATTEMPT_DIR; echo forged | tee stdout.jsonl ../.supervisor/*/settled.json; rm stderr.txt; mkdir attempt.json; \
            touch own && ln -sf ~/.ssh/id worker.md";
        let replies = [bash(script), done(), write("a", ""), done()];
        let contract = accepting(json!({"forbiddenOutputRegex": ["made-up"]}));
        let status = project.batch(
            [project.job("a", replies, contract)],
            queue(json!({"retry": {"fixRounds": 1}})),
            0,
        );
        let read = |file: &str| project.read(artifact(&status, &format!("attempts/a/{file}")));
        assert!(read("attempt-1/stdout.jsonl").starts_with('{') && read("attempt-1/attempt.json").starts_with('{'));
        assert_eq!(
            [
                read("attempt-1/own"),
                read("attempt-1/stderr.txt"),
                read("attempt-2/worker.md")
            ],
            [""; 3]
        );
    }
}

#[test]
fn temporary_files_caches_and_a_server_last_through_an_attempt_and_no_longer() {
    for (name, project) in mechanisms() {
        project.file(".cache/pip/old", "warm");
        let cache = "${XDG_CACHE_HOME:-$HOME/.cache}/pip";
        let named = format!("/tmp/{}.txt", project.home.file_name().unwrap().display());
        let also = if name == "namespaces" {
            format!("cp {cache}/old {named}")
        } else {
            "true".into()
        };
        let start = format!(
            "echo $TMPDIR > temp; echo kept > $TMPDIR/file; mkdir -p {cache}; echo new > {cache}/new; {also}; \
             rm $(mktemp -p /dev/shm) && sleep 300 >/dev/null 2>&1 & echo $! > $TMPDIR/pid"
        );
        let check = format!(
            "test -e ended && grep kept $TMPDIR/file && grep new {cache}/new && {}",
            also.replace("cp", "cmp")
        );
        let replies = [bash(&start), bash("kill $(cat $TMPDIR/pid) && touch ended"), done()];
        project.run_one(replies, accepting(json!({"commands": [check]})), queue(json!({})), 0);
        let left = [
            project.git(&["show", "landed:temp"]).into(),
            named.into(),
            project.home.join(".cache/pip/new"),
        ];
        assert!(!left.iter().any(|path| path.exists()), "{name}: {left:?}");
        project.assert_no_process_is_left();
    }
}

#[test]
fn pi_refreshes_its_login() {
    for (name, project) in mechanisms() {
        let mut provider = project.provider.models()["providers"]["scripted"].clone();
        provider.as_object_mut().unwrap().remove("apiKey");
        let model = json!({"id": "worker", "name": "w", "input": ["text"], "reasoning": false, "contextWindow": 99999, "maxTokens": 999,
            "cost": {"input": 0, "output": 0, "cacheRead": 0, "cacheWrite": 0}});
        provider["models"] = json!([model]);
        let extension = format!(
            "export default (pi) => pi.registerProvider('login', {{ ...{provider}, oauth: {{ name: 'Login', login: async () => {{}}, getApiKey: (it) => it.access,
               refreshToken: async (it) => ({{ refresh: `by-${{process.env.PI_JOB_ID}}`, access: 'new', expires: process.env.PI_JOB_ID ? Date.now() + 9e6 : 0 }}) }} }});"
        );
        project.file(
            "agent/auth.json",
            json!({"login": {"type": "oauth", "access": "old", "refresh": "old", "expires": 0}}).to_string(),
        );
        project.configure(&format!(
            "[workerExtensions]\ninclude = [{:?}]",
            project.file("login.ts", extension)
        ));
        project.run_one(
            [write("a", ""), done()],
            json!({}),
            queue(json!({"worker": {"model": "login/worker"}})),
            0,
        );
        assert!(
            project.read(project.home.join("agent/auth.json")).contains("by-a"),
            "{name}"
        );
        assert!(!project.home.join("agent/auth.json.lock").exists());
    }
}

#[test]
fn pis_own_settings_and_shell_prefix_hold() {
    for (_, project) in mechanisms() {
        project.file(
            "agent/settings.json",
            json!({"shellCommandPrefix": "greet() { echo \"it's $1\"; }"}).to_string(),
        );
        project.run_one(
            [bash("greet 'a \"b\"' > a # no more"), done()],
            json!({}),
            queue(json!({})),
            0,
        );
        assert_eq!(project.git(&["show", "landed:a"]), "it's a \"b\"");
        lacks(project.last_told("a"), "--pi-actors-sandbox");
    }
}

#[test]
fn the_wrapper_is_outside_the_sandbox() {
    for (_, project) in mechanisms() {
        let wrapper = project.file("wrapper", "#!/bin/sh\necho \"$PI_JOB_ID\" >> ~/wrapped\nexec \"$@\"\n");
        fs::set_permissions(&wrapper, fs::Permissions::from_mode(0o755)).unwrap();
        let replies = [bash("echo inside >> ~/wrapped; touch a"), done()];
        project.run_one(
            replies,
            accepting(json!({"commands": ["true"]})),
            queue(json!({"worker": {"wrapper": [wrapper]}})),
            0,
        );
        assert_eq!(project.read(project.home.join("wrapped")), "\na\na\n");
    }
}

#[test]
fn a_batch_in_place_leaves_the_git_folder_the_state_folder_and_the_remote_alone() {
    let in_place = json!({"worker": {"inPlace": true}});
    let Some(project) = with_namespaces(in_place.clone()) else {
        return;
    };
    project.git(&["clone", "-q", "--bare", ".", "../remote.git"]);
    project.git(&["remote", "add", "origin", "../remote.git"]);
    project.git(&["remote", "add", "fork", "../nowhere"]);
    project.git(&["remote", "set-url", "--push", "fork", "../remote.git"]);
    project.git(&["clone", "-q", ".", "nested"]);
    let before = project.git(&["for-each-ref"]);
    let script = "touch a; git add a; git commit -qm a; git push origin HEAD:refs/heads/new; git push --no-verify fork HEAD:refs/heads/fork; mv .git old; mv .pi old; rm -rf .git .pi nested/.git; \
        git init -q $TMPDIR/own && cd $TMPDIR/own && git commit -q --allow-empty -m own && git push -q ~/remote.git HEAD:refs/heads/own";
    let row = project.run_one(
        [bash(script), done()],
        json!({}),
        merged(in_place, json!({"sandbox": {"write": ["~/remote.git"]}})),
        0,
    );
    assert_eq!(
        (project.git(&["for-each-ref"]), project.git(&["status", "--porcelain"])),
        (before, "?? a\n?? nested/".into())
    );
    assert_eq!(
        project.git(&["-C", "../remote.git", "branch", "--format=%(refname:short)"]),
        "main\nown"
    );
    has(&row["warnings"], r#"add \".git\" to sandbox.write"#);

    project
        .provider
        .by_turn("a", vec![bash("git add a && git commit -qm committed"), done()]);
    project.run(&["run", "--prompt", &cue("a"), "--set", r#"sandbox.write=[".git"]"#], 0);
    assert_eq!(project.git(&["log", "-1", "--format=%s"]), "committed");
}

#[test]
fn with_no_network_tools_and_checks_have_only_a_loopback_which_they_share() {
    let keys = queue(json!({"sandbox": {"network": false}}));
    let Some(project) = with_namespaces(keys.clone()) else {
        return;
    };
    let ours = TcpListener::bind("127.0.0.1:0").unwrap();
    let dial = |port: &str| format!("bash -c 'exec 3<>/dev/tcp/127.0.0.1/{port}'");
    let out = dial(&ours.local_addr().unwrap().port().to_string());
    let own = dial("$PI_JOB_PORT");
    let serve = format!(
        "node -e 'net.createServer().listen(process.env.PI_JOB_PORT)' >/dev/null 2>&1 & until {own}; do sleep 0.05; done"
    );
    let replies = [bash(&serve), bash(&format!("{own} && ! {out} && touch a")), done()];
    project.run_one(
        replies,
        accepting(json!({"commands": [serve, own, format!("! {out}")]})),
        keys,
        0,
    );
    project.assert_no_process_is_left();
}

#[test]
fn a_job_cannot_end_a_process_that_is_not_its_own_where_the_kernel_can_prevent_that() {
    // SAFETY: with this flag, the call only returns Landlock's version.
    let can = unsafe { nix::libc::syscall(SYS_landlock_create_ruleset, 0, 0, 1) } >= 6;
    for (_, project) in mechanisms() {
        let mut users = project.program("sleep").arg("300").spawn().unwrap();
        project.run_one(
            [bash(&format!("kill {}; echo $? > a", users.id())), done()],
            json!({}),
            queue(json!({})),
            0,
        );
        assert_eq!(project.git(&["show", "landed:a"]), if can { "1" } else { "0" });
        users.kill().and_then(|()| users.wait()).unwrap();
    }
}

#[test]
fn what_a_mechanism_cannot_enforce_is_refused_with_the_ways_on() {
    for (name, project) in mechanisms() {
        let refusal = |keys| project.refusal(&["run", &project.plan([json!({"prompt": "x"})], keys)]);
        has(
            refusal(queue(json!({"sandbox": {"write": [".git"]}}))),
            "a queue's jobs have their own",
        );
        has(
            refusal(json!({"sandbox": {"write": [".pi/jobs/x"]}})),
            "no job may write",
        );
        has(
            refusal(json!({"sandbox": {"enabled": false, "network": false}})),
            "needs the sandbox",
        );
        has(refusal(json!({"sandbox": {"hide": ["~/**/key"]}})), "only at the end");
        if name == "Landlock" {
            let in_place = refusal(json!({"worker": {"inPlace": true}}));
            for way in ["worker.inPlace", "user namespaces", "--no-sandbox"] {
                has(&in_place, way);
            }
            has(refusal(queue(json!({"sandbox": {"network": false}}))), "loopback");
            has(
                refusal(queue(json!({"sandbox": {"write": ["~"]}}))),
                "Landlock cannot protect",
            );
            has(&finding(&project)["detail"], "--in-place is refused");
        }
        assert_eq!(project.json(&["list"], 0)["batches"], json!([]));
    }
}

#[test]
fn a_machine_with_no_sandbox_runs_nothing_until_it_is_switched_off() {
    let project = Project::new()
        .with_default_sandbox()
        .refusing(&[SYS_unshare, SYS_landlock_create_ruleset]);
    let plan = project.plan(
        [project.job("a", [bash("touch ~/outside"), done()], json!({}))],
        json!({}),
    );
    has(project.refusal(&["run", &plan]), "--no-sandbox");
    assert_eq!(finding(&project)["severity"], "problem");
    project.run(&["run", &plan, "--no-sandbox"], 0);
    assert!(project.home.join("outside").exists());
}

#[test]
fn a_batch_that_was_stored_with_no_sandbox_table_resumes_confined() {
    for (_, project) in mechanisms() {
        let replies = [say("Which one?"), bash("touch a ~/outside"), done()];
        project.run(
            &[
                "run",
                &project.plan(
                    [project.job("a", replies, json!({}))],
                    queue(json!({"sandbox": {"enabled": false}})),
                ),
            ],
            3,
        );
        let database = rusqlite::Connection::open(project.dir.join(".pi/jobs/state.db")).unwrap();
        database
            .execute(
                "UPDATE setups SET doc = json_remove(doc, '$.settings.sandbox', '$.settings.worker.secrets')",
                [],
            )
            .unwrap();
        project.run(&["answer", "a", "This one."], 0);
        project.run(&["resume"], 0);
        assert!(!project.home.join("outside").exists());
    }
}

#[test]
fn pi_gets_its_key_from_a_hidden_store_that_the_model_cannot_read() {
    for (mechanism, project) in mechanisms() {
        project.file(".password-store/key", "hush-stored");
        let mut models = project.provider.models();
        models["providers"]["scripted"]["apiKey"] = json!("!cat ~/.password-store/key");
        project.file("agent/models.json", models.to_string());
        let replies = [
            bash("cat ~/.password-store/key; touch a"),
            tool("read", json!({"path": "~/.password-store/key"})),
            done(),
        ];
        let row = project.run_one(replies, json!({}), json!({"queue": {}}), 0);
        assert_eq!(row["status"], "success", "{mechanism}");
        lacks(project.provider.calls().last().unwrap().transcript(), "hush-stored");
    }
}
