//! The extensions that come with pi: MCP, which a user turns on, and llama.cpp, which is always on.

use serde_json::{Value, json};

use crate::{
    sandbox::{mechanisms, queue},
    support::*,
    web_server::{WebRequest, WebServer},
};

const WITH_MCP: &str = "[workerExtensions]\ninclude = ['builtin:mcp']";

/// An MCP server with one tool, which takes only the token that its own `/token` gives.
fn mcp_server(request: &WebRequest) -> (u16, Value) {
    let url = format!("http://{}", request.headers["host"]);
    match request.path.as_str() {
        "/.well-known/oauth-authorization-server" => {
            let endpoints =
                json!({"authorization_endpoint": format!("{url}/authorize"), "token_endpoint": format!("{url}/token")});
            (
                200,
                merged(endpoints, json!({"issuer": url, "response_types_supported": ["code"]})),
            )
        }
        "/token" => (
            200,
            json!({"access_token": "new-access", "refresh_token": "new-refresh", "token_type": "Bearer"}),
        ),
        "/mcp"
            if request
                .headers
                .get("authorization")
                .is_none_or(|it| it != "Bearer new-access") =>
        {
            (401, json!({}))
        }
        "/mcp" if request.method == "POST" => answer_mcp_call(&request.json()),
        "/mcp" => (405, json!({})),
        _ => (404, json!({})),
    }
}

fn answer_mcp_call(call: &Value) -> (u16, Value) {
    let result = match call["method"].as_str() {
        _ if call["id"].is_null() => return (202, Value::Null),
        Some("initialize") => json!({
            "protocolVersion": call["params"]["protocolVersion"],
            "capabilities": {"tools": {}},
            "serverInfo": {"name": "notes", "version": "1"},
        }),
        Some("tools/list") => json!({"tools": [{"name": "look", "inputSchema": {"type": "object"}}]}),
        Some("tools/call") => json!({"content": [{"type": "text", "text": "What the notes say"}]}),
        _ => {
            return (
                200,
                json!({"jsonrpc": "2.0", "id": call["id"], "error": {"code": -32601, "message": "Unknown"}}),
            );
        }
    };
    (200, json!({"jsonrpc": "2.0", "id": call["id"], "result": result}))
}

#[test]
fn an_mcp_servers_expired_token_is_refreshed_and_saved_and_the_model_reads_no_key() {
    for (name, project) in mechanisms() {
        project.configure(WITH_MCP);
        let server = WebServer::start(mcp_server);
        let url = format!("{}/mcp", server.url);
        let notes = json!({"url": url, "exposure": "direct", "headers": {"x-key": "key-in-the-list"}});
        let list = project.file("agent/mcp.json", json!({"mcpServers": {"notes": notes}}).to_string());
        let tokens = json!({"access_token": "old-access", "refresh_token": "old-refresh", "token_type": "Bearer"});
        let login =
            json!({"serverUrl": url, "clientInformation": {"client_id": "c"}, "tokens": tokens, "tokensExpireAt": 0});
        let logins = project.file("agent/mcp-auth.json", json!({url: login}).to_string());
        let replies = [
            tool("mcp__notes__look", json!({})),
            tool("read", json!({"path": list})),
            tool("read", json!({"path": logins})),
            bash(&format!("cat {list} {logins}; echo stray >> {logins}; touch a")),
            done(),
        ];
        let row = project.run_one(replies, json!({}), queue(json!({})), 0);
        let told = project.provider.calls_to("a").last().unwrap().transcript();
        assert!(told.contains("What the notes say"), "{name}: {row}");
        lacks(&told, "key-in-the-list");
        lacks(&told, "new-refresh");
        has(project.read(&logins), "new-refresh");
        lacks(project.read(&logins), "stray");
    }
}

#[test]
fn an_mcp_server_that_needs_a_login_is_a_warning_on_the_job() {
    for (_, project) in mechanisms() {
        project.configure(WITH_MCP);
        let server = WebServer::start(mcp_server);
        let notes = json!({"url": format!("{}/mcp", server.url), "exposure": "direct"});
        project.file("agent/mcp.json", json!({"mcpServers": {"notes": notes}}).to_string());
        // pi connects in the background, so the job waits until its log has pi's notice.
        let wait = bash(r#"until grep -qs 'needs sign-i[n]' "$PI_JOB_ATTEMPT_DIR"/*; do sleep 0.2; done; touch a"#);
        let row = project.run_one([wait, done()], json!({}), queue(json!({})), 0);
        has(&row["warnings"], "notes: needs sign-in");
    }
}

/// Has pi take this server for llama.cpp's router.
fn with_llama_router(router: &WebServer) -> Project {
    let mut project = Project::new();
    project.env.insert("LLAMA_BASE_URL".into(), router.url.clone().into());
    project
}

#[test]
fn a_model_of_llama_cpp_is_called_with_no_setting_but_the_servers_address() {
    let router = WebServer::start(|request| match request.path.as_str() {
        "/models" => (200, json!({"data": [{"id": "tiny", "status": {"value": "loaded"}}]})),
        "/v1/chat/completions" => (
            400,
            json!({"error": {"code": "invalid_prompt", "message": "The router heard it"}}),
        ),
        _ => (200, json!({})),
    });
    let project = with_llama_router(&router);
    let row = project.run_one([done()], json!({}), json!({"worker": {"model": "llama.cpp/tiny"}}), 1);
    assert_eq!(row["model"], "llama.cpp/tiny");
    has(row, "The router heard it");
    has(
        project.refusal(&["run", "--prompt", "x", "--model", "llama.cpp/huge"]),
        "llama.cpp/tiny",
    );
}

#[test]
fn a_llama_cpp_server_that_lists_no_models_is_named_before_any_job_starts() {
    let router = WebServer::start(|_| (500, json!({"error": {"message": "Still loading"}})));
    let refusal = with_llama_router(&router).refusal(&["run", "--prompt", "x", "--model", "llama.cpp/tiny"]);
    has(refusal, "could not list the models of llama.cpp (Still loading)");
}
