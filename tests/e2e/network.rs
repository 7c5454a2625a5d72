//! What a job reaches over the network. Every server here is one that the test starts.

use std::{net::TcpListener, os::unix::net::UnixListener};

use serde_json::{Value, json};

use crate::{
    sandbox::{mechanisms, queue, with_namespaces},
    shortcuts::in_turn,
    support::*,
    web_server::WebServer,
};

const CURL: &str = "curl -fsS -m 60";

fn server() -> (WebServer, String) {
    let server = WebServer::start(|_| (200, json!("hello")));
    let port = server.url.rsplit(':').next().unwrap().to_owned();
    (server, port)
}

fn paths(server: &WebServer) -> Vec<String> {
    server.requests().into_iter().map(|request| request.path).collect()
}

/// A job for the stand-in, with these checks.
fn checking(commands: &[String]) -> [Value; 1] {
    [json!({"id": "a", "prompt": "stand-in: report", "kind": "check", "acceptance": {"commands": commands}})]
}

#[test]
fn a_server_of_the_users_is_out_of_reach_until_it_is_allowed_and_the_entry_is_named() {
    for (name, project) in mechanisms() {
        let (server, port) = server();
        let direct = format!("{CURL} {}/direct", server.url);
        let by_proxy = format!("{CURL} --noproxy '' {}/proxy", server.url);
        let entry = format!(r#"add \"localhost:{port}\" to sandbox.allow"#);
        let jobs = [("direct", &direct), ("proxy", &by_proxy)].map(|(id, command)| {
            let replies = [bash(&format!("{command}; touch a")), done()];
            project.job(id, replies, accepting(json!({"commands": [command]})))
        });
        let status = project.batch(jobs, in_turn(), 1);
        for id in ["direct", "proxy"] {
            has(&job(&status, id)["warnings"], &entry);
            has(&job(&status, id)["reason"], &entry);
        }
        assert_eq!(paths(&server), [""; 0], "{name}");
        for sandbox in [
            json!({"allow": [format!("localhost:{port}")]}),
            json!({"network": true}),
        ] {
            project.batch(
                checking(std::slice::from_ref(&direct)),
                merged(on_stand_in(), json!({"sandbox": sandbox})),
                0,
            );
        }
    }
}

#[test]
fn a_public_address_is_reached_and_a_private_one_or_this_machines_own_is_not() {
    let Some(mut project) = with_namespaces(queue(json!({"sandbox": {"network": false}}))) else {
        return;
    };
    let get =
        |address: &str| format!("{CURL} http://{address}/one http://{address}/two && {CURL} -p http://{address}/");
    let refused = |address: &str| format!("! {CURL} http://{address}/ && ! {CURL} -p http://{address}/");
    let run = |project: &Project, sandbox: Value, commands: &[String]| {
        let plan = project.plan(checking(commands), merged(on_stand_in(), json!({"sandbox": sandbox})));
        let mut command = project.program("unshare");
        command.args([
            "-rn",
            "python3",
            concat!(env!("CARGO_MANIFEST_DIR"), "/tests/e2e/addresses.py"),
        ]);
        command.args([env!("CARGO_BIN_EXE_pi-actors"), "run", &plan]);
        project.start_program(command).ends_with(0);
    };
    let no_way_round = format!("! {CURL} --noproxy '*' http://203.0.113.7/");
    for mechanism in ["namespaces", "landlock"] {
        let commands = [
            get("203.0.113.7"),
            refused("10.9.0.7"),
            refused("203.0.113.1"),
            no_way_round.clone(),
        ];
        run(&project, json!({"mechanism": mechanism}), &commands);
    }
    let only_listed = json!({"network": false, "allow": ["10.9.0.7:80"]});
    run(
        &project,
        only_listed,
        &[get("10.9.0.7"), refused("10.9.0.8"), refused("203.0.113.7")],
    );
    project
        .env
        .insert("PIP_INDEX_URL".into(), "http://10.9.0.7/simple".into());
    project.file(".npmrc", "registry=http://10.9.0.8/\n# registry=http://10.9.0.9/\n");
    project.commit(".npmrc", "registry=http://10.9.0.10/\n");
    run(
        &project,
        json!({}),
        &[
            get("10.9.0.7"),
            get("10.9.0.8"),
            refused("10.9.0.9"),
            refused("10.9.0.10"),
        ],
    );
}

#[test]
fn connections_go_on_to_the_users_proxy_with_a_login_that_the_job_does_not_have() {
    for (_, mut project) in mechanisms() {
        let (proxy, port) = server();
        project.env.insert(
            "HTTP_PROXY".into(),
            format!("http://me:made%20up-41@127.0.0.1:{port}").into(),
        );
        let commands = [
            format!("{CURL} http://203.0.113.7/x"),
            "! env | grep up-41".into(),
            format!("! {CURL} http://10.9.0.7/"),
        ];
        project.batch(checking(&commands), on_stand_in(), 0);
        assert_eq!(paths(&proxy), ["http://203.0.113.7/x"]);
        assert_eq!(
            proxy.requests()[0].headers["proxy-authorization"],
            "Basic bWU6bWFkZSB1cC00MQ=="
        );
    }
}

#[test]
fn a_proxy_that_is_gone_silent_or_flooded_fails_connections_and_not_the_batch() {
    let mut project = Project::new().with_default_sandbox();
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    let gone = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
    project.env.insert("HTTP_PROXY".into(), format!("http://{gone}").into());
    project.env.insert(
        "HTTPS_PROXY".into(),
        format!("http://{}", silent.local_addr().unwrap()).into(),
    );
    let flood = "node -e 'const port = new URL(process.env.HTTP_PROXY).port; let open = 0; \
        for (let n = 0; n < 600; n++) net.connect(port, `127.0.0.1`, () => ++open > 300 && process.exit()).on(`error`, () => {}).write(`x`)'";
    let commands = [
        "! curl -fs -m 1 https://203.0.113.7/".into(),
        flood.into(),
        "curl -s -m 60 http://203.0.113.7/ | grep \"cannot reach the user's proxy\"".into(),
    ];
    project.batch(checking(&commands), on_stand_in(), 0);
}

#[test]
fn jobs_serve_on_one_port_at_once_and_the_models_shell_reaches_what_setup_has_started() {
    let Some(project) = with_namespaces(queue(json!({"sandbox": {"network": false}}))) else {
        return;
    };
    let serve = "node -e 'http.createServer((_, to) => to.end(process.env.PI_JOB_ID)).listen(8123)' >/dev/null 2>&1 & \
        until curl -s localhost:8123; do sleep 0.05; done";
    let job = |id: &str| {
        project.job(
            id,
            [bash(&format!("{}; {CURL} localhost:8123 > {id}", gate(id))), done()],
            json!({}),
        )
    };
    let keys = json!({"queue": {"setup": [serve]}, "sandbox": {"write": ["~/notes"]}, "concurrency": 2});
    let run = project.start_batch(["a", "b", "c"].map(job), queue(keys));
    project.until_at("a");
    project.until_at("b");
    for id in ["a", "b", "c"] {
        project.open(id);
    }
    run.status(0);
    for id in ["a", "b", "c"] {
        assert_eq!(project.git(&["show", &format!("landed:{id}")]), id);
    }
}

#[test]
fn a_jobs_own_server_is_reached_and_a_siblings_is_not() {
    for (name, project) in mechanisms() {
        let serve = "node -e 'http.createServer((_, to) => to.end()).listen(process.env.PI_JOB_PORT)' >/dev/null 2>&1 & \
            until curl -s localhost:$PI_JOB_PORT; do sleep 0.05; done; echo $PI_JOB_PORT > ~/notes/port";
        let own = bash(&format!("{CURL} localhost:$PI_JOB_PORT && touch own; {}", gate("a")));
        let theirs = bash(&format!("{CURL} localhost:$(cat ~/notes/port) || touch refused"));
        let jobs = [
            project.job("a", [bash(serve), own, done()], json!({})),
            project.job("b", [bash(&gate("b")), theirs, done()], json!({})),
        ];
        let run = project.start_batch(jobs, json!({"sandbox": {"write": ["~/notes"]}}));
        project.until_at("a");
        project.open("b");
        project.until_job("b", "status", "success");
        project.open("a");
        run.status(0);
        assert!(
            project.dir.join("own").exists() && project.dir.join("refused").exists(),
            "{name}"
        );
    }
}

#[test]
fn a_servers_unix_socket_is_hidden_and_named() {
    for (_, project) in mechanisms() {
        let folder = tempfile::tempdir_in("/var/tmp").unwrap();
        let socket = folder.path().join("db.sock");
        let _server = UnixListener::bind(&socket).unwrap();
        let dial = [format!(
            "node -e 'net.connect(process.argv[1], () => process.exit())' {}",
            socket.display()
        )];
        let status = project.batch(checking(&dial), on_stand_in(), 1);
        has(
            &status["jobs"][0]["reason"],
            &format!(r#"add \"{}\" to sandbox.read"#, socket.display()),
        );
        project.batch(
            checking(&dial),
            merged(on_stand_in(), json!({"sandbox": {"read": [socket]}})),
            0,
        );
    }
}

#[test]
fn the_socket_of_a_server_that_starts_during_a_batch_is_hidden_from_later_jobs() {
    for (name, project) in mechanisms() {
        let folder = tempfile::tempdir_in("/var/tmp").unwrap();
        let socket = folder.path().join("db.sock");
        let dial = format!(
            "node -e 'net.connect(process.argv[1], () => process.exit())' {} && touch reached || touch refused",
            socket.display()
        );
        let jobs = [
            project.job("a", [bash(&format!("touch a; {}", gate("a"))), done()], json!({})),
            project.job("b", [bash(&dial), done()], json!({"after": ["a"]})),
        ];
        let run = project.start_batch(jobs, json!({"sandbox": {"write": ["~/notes"]}}));
        project.until_at("a");
        let _server = UnixListener::bind(&socket).unwrap();
        project.open("a");
        run.status(0);
        assert!(project.dir.join("refused").exists(), "{name}");
    }
}
