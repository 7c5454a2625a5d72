//! Logins that pi refreshes as it runs: a provider's through OAuth, and Bedrock's through `aws login`.

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering},
};

use nix::sys::signal::Signal;
use serde_json::{Value, json};

use crate::{
    sandbox::{mechanisms, queue},
    support::*,
    web_server::WebServer,
};

fn on_kimi(more: Value) -> Value {
    merged(json!({"worker": {"model": "kimi-coding/worker"}}), more)
}

/// Logs pi in to Kimi with a token that has expired. Of pi's OAuth providers, Kimi can be pointed at the loopback.
fn with_expired_login(token_server: &WebServer) -> Project {
    // Only namespaces can confine a plain batch.
    let mut project = if has_namespaces() {
        Project::new().with_default_sandbox()
    } else {
        Project::new()
    };
    let mut models = project.provider.models();
    let url = &models["providers"]["scripted"]["baseUrl"];
    models["providers"]["kimi-coding"] =
        json!({"baseUrl": url, "api": "openai-completions", "models": [{"id": "worker"}]});
    project.file("agent/models.json", models.to_string());
    log_in(&project, 0);
    project
        .env
        .insert("KIMI_CODE_OAUTH_HOST".into(), token_server.url.clone().into());
    project
}

fn log_in(project: &Project, expires_at_ms: u64) {
    let login = json!({"type": "oauth", "access": "old-access", "refresh": "old-refresh", "expires": expires_at_ms});
    project.file("agent/auth.json", json!({"kimi-coding": login}).to_string());
}

fn refusing_the_token() -> WebServer {
    WebServer::start(|_| (400, json!({"error": "invalid_grant"})))
}

/// A server that holds each refresh until it may answer, and then gives a new refresh token.
fn rotating_the_token(may_answer: Arc<AtomicBool>) -> WebServer {
    WebServer::start(move |_| {
        until("the test let the refresh end", || may_answer.load(Ordering::SeqCst));
        (
            200,
            json!({"access_token": "new-access", "refresh_token": "new-refresh", "expires_in": 3600}),
        )
    })
}

#[test]
fn a_dead_login_pauses_the_batch_at_once_and_resume_goes_on_after_a_new_one() {
    let token_server = refusing_the_token();
    let project = with_expired_login(&token_server);
    let status = project.batch([project.job("a", [done()], json!({}))], on_kimi(json!({})), 3);
    assert_eq!(
        [&status["status"], &status["reason"], &job(&status, "a")["status"]],
        ["paused", "login", "queued"]
    );
    assert_eq!(job(&status, "a")["attempts"], 1);
    has(&status["message"], "log in again with `pi auth login kimi-coding`");
    assert_eq!(project.json(&["resume"], 3)["reason"], "login");
    log_in(&project, 1 << 50);
    project.json(&["resume"], 0);
}

#[test]
fn a_fallback_takes_over_from_a_revoked_token() {
    let token_server = refusing_the_token();
    let project = with_expired_login(&token_server);
    log_in(&project, 1 << 50);
    let replies = [http_error(401, "That token was revoked"), done()];
    let plan = on_kimi(json!({"worker": {"fallback": ["scripted/strong"]}}));
    let status = project.batch([project.job("a", replies, json!({}))], plan, 0);
    assert_eq!(job(&status, "a")["model"], "scripted/strong");
    has(
        json!(events_of(&status, "provider_trouble")),
        "pi auth login kimi-coding",
    );
}

#[test]
fn ctrl_c_during_a_slow_refresh_keeps_the_new_token() {
    let may_answer = Arc::new(AtomicBool::new(false));
    let token_server = rotating_the_token(Arc::clone(&may_answer));
    let project = with_expired_login(&token_server);
    // The other job holds no lock, and ends. With no grace period, the first would have been killed by then. A real pi might
    // wait for the lock as it starts, for as long as a refresh may take.
    let jobs = [
        project.job("a", [done()], on_kimi(json!({}))),
        merged(waiting("b"), on_stand_in()),
    ];
    let run = project.start_batch(jobs, json!({"limits": {"grace": "0s"}}));
    project.until_job("b", "status", "running");
    until("the refresh began", || !token_server.requests().is_empty());
    run.signal(Signal::SIGINT);
    project.until_job("b", "status", "queued");
    may_answer.store(true, Ordering::SeqCst);
    run.ends_with(130);
    has(project.read(project.home.join("agent/auth.json")), "new-refresh");
    assert!(!project.home.join("agent/auth.json.lock").exists());
}

#[test]
fn a_refresh_that_the_preflights_pi_has_begun_is_not_cut_short() {
    let may_answer = Arc::new(AtomicBool::new(false));
    let token_server = rotating_the_token(Arc::clone(&may_answer));
    let project = with_expired_login(&token_server);
    // A pi that is online refreshes logins in the background as it starts. This one does the same offline.
    let source = r#"import { existsSync } from "node:fs";
        export default (pi) => pi.on("session_start", async (_event, ctx) => {
            if (process.env.PI_JOB_ID) return;
            void ctx.modelRegistry.getApiKeyAndHeaders(ctx.modelRegistry.find("kimi-coding", "worker"));
            while (!existsSync(`${process.env.HOME}/refreshing`)) await new Promise((go) => setTimeout(go, 20));
        });"#;
    project.configure(&format!(
        "[workerExtensions]\ninclude = [{:?}]",
        project.file("refresh.ts", source)
    ));
    let run = project.start_batch(
        [project.job("a", [bash("touch a"), done()], json!({}))],
        json!({"manager": {"enabled": false}}),
    );
    until("the refresh began", || !token_server.requests().is_empty());
    project.file("refreshing", "");
    project.until_job("a", "status", "running");
    may_answer.store(true, Ordering::SeqCst);
    run.ends_with(0);
    has(project.read(project.home.join("agent/auth.json")), "new-refresh");
}

/// Writes what `aws login` leaves behind, with credentials that have expired, and prints the file's path.
const AWS_LOGIN: &str = r#"
const crypto = require("crypto"), fs = require("fs"), folder = `${process.env.HOME}/.aws/login/cache`;
const { privateKey } = crypto.generateKeyPairSync("ec", { namedCurve: "P-256" });
const accessToken = { accessKeyId: "OLD", secretAccessKey: "s", sessionToken: "t", accountId: "1", expiresAt: new Date(0) };
const dpopKey = privateKey.export({ type: "sec1", format: "pem" });
const file = `${folder}/${crypto.createHash("sha256").update("mine").digest("hex")}.json`;
fs.mkdirSync(folder, { recursive: true });
fs.writeFileSync(file, JSON.stringify({ accessToken, clientId: "c", refreshToken: "old-refresh", dpopKey }));
process.stdout.write(file);
"#;

#[test]
fn bedrock_saves_the_token_of_aws_login_and_the_jobs_commands_cannot_read_it() {
    for (name, mut project) in mechanisms() {
        let aws = WebServer::start(|request| {
            if !request.path.ends_with("/token") {
                return (400, json!({"message": "There is no such model"}));
            }
            let credentials = json!({"accessKeyId": "NEW", "secretAccessKey": "s", "sessionToken": "t"});
            (
                200,
                json!({"accessToken": credentials, "expiresIn": 900, "refreshToken": "new-refresh"}),
            )
        });
        project.file(".aws/config", "[default]\nlogin_session = mine\nregion = us-east-1\n");
        let token_file = project.program("node").args(["-e", AWS_LOGIN]).output().unwrap().stdout;
        let bedrock = json!({"baseUrl": aws.url, "api": "bedrock-converse-stream", "models": [{"id": "worker"}]});
        let models = merged(
            project.provider.models(),
            json!({"providers": {"amazon-bedrock": bedrock}}),
        );
        project.file("agent/models.json", models.to_string());
        let variables = [
            ("AWS_PROFILE", "default"),
            ("AWS_ENDPOINT_URL", aws.url.as_str()),
            ("AWS_EC2_METADATA_DISABLED", "true"),
            ("AWS_BEDROCK_FORCE_HTTP1", "1"),
        ];
        project
            .env
            .extend(variables.map(|(name, value)| (name.into(), value.into())));
        let setup = ["! grep -r refresh ~/.aws && ! touch ~/.aws/login/cache/stray"];
        let plan = queue(json!({"worker": {"model": "amazon-bedrock/worker"}, "queue": {"setup": setup}}));
        let row = project.run_one([done()], json!({}), plan, 1);
        let saved = project.read(String::from_utf8(token_file).unwrap());
        assert!(saved.contains("new-refresh"), "{name}: {row}");
        has(
            &aws.requests().last().unwrap().headers["authorization"],
            "Credential=NEW/",
        );
    }
}
