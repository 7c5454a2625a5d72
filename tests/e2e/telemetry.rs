//! The spans that an OpenTelemetry collector gets.

use std::{
    io::{self, BufRead, BufReader, Read, Write},
    net::TcpListener,
    sync::{Arc, Mutex},
};

use opentelemetry_proto::tonic::{
    collector::trace::v1::ExportTraceServiceRequest,
    common::v1::any_value::Value::{IntValue, StringValue},
    trace::v1::Span,
};
use prost::Message;
use rustls::{
    RootCertStore, ServerConfig, ServerConnection, StreamOwned,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
    server::WebPkiClientVerifier,
};
use serde_json::json;

use crate::support::*;

/// Its head and its body.
type Request = (String, Vec<u8>);

#[derive(Clone, Default)]
struct Collector(Arc<Mutex<Vec<Request>>>);

const ACCEPTED: Option<&str> = Some("200 OK");

/// Makes an authority, and certificates from it for the collector and for its client.
const MAKE_CERTIFICATES: &str = "
new='openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2'
$new -subj /CN=authority -keyout authority.key -out authority.pem
$new -subj /CN=stranger -keyout stranger.key -out stranger.pem
for name in collector client; do
  $new -subj /CN=$name -keyout $name.key -out $name.pem -CA authority.pem -CAkey authority.key \
    -addext basicConstraints=CA:FALSE -addext subjectAltName=IP:127.0.0.1
done
cat stranger.pem authority.pem > bundle.pem";

/// The TLS settings of a collector with a private authority. The PEM files are left in the project's home.
fn private_tls(project: &Project, demands_a_client_certificate: bool) -> Arc<ServerConfig> {
    let made = project
        .program("sh")
        .args(["-ec", MAKE_CERTIFICATES])
        .current_dir(&project.home)
        .output()
        .unwrap();
    assert!(made.status.success(), "{made:?}");
    let certificate = |name: &str| CertificateDer::from_pem_file(project.home.join(name)).unwrap();
    #[expect(deprecated, reason = "it is the provider that the product is built with")]
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    let config = ServerConfig::builder_with_provider(provider.clone())
        .with_safe_default_protocol_versions()
        .unwrap();
    let config = if demands_a_client_certificate {
        let mut roots = RootCertStore::empty();
        roots.add(certificate("authority.pem")).unwrap();
        let verifier = WebPkiClientVerifier::builder_with_provider(roots.into(), provider)
            .build()
            .unwrap();
        config.with_client_cert_verifier(verifier)
    } else {
        config.with_no_client_auth()
    };
    let key = PrivateKeyDer::from_pem_file(project.home.join("collector.key")).unwrap();
    Arc::new(
        config
            .with_single_cert(vec![certificate("collector.pem")], key)
            .unwrap(),
    )
}

/// Runs one job with variables that name files in the project's home, and returns the warnings.
fn warnings_with(project: &mut Project, files: &[(&str, &str)]) -> String {
    let usual = project.env.clone();
    for (variable, file) in files {
        project.env.insert((*variable).into(), project.home.join(file).into());
    }
    let plan = project.plan([json!({"prompt": "x"})], on_stand_in());
    let (_, warnings) = project.run(&["run", &plan], 0);
    project.env = usual;
    warnings
}

impl Collector {
    /// Starts a collector, and points the project at it. It answers with `status`, or with none, never.
    fn start(project: &mut Project, status: Option<&'static str>, tls: Option<Arc<ServerConfig>>) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let collector = Self::default();
        let scheme = if tls.is_some() { "https" } else { "http" };
        let endpoint = format!("{scheme}://{}", listener.local_addr().unwrap());
        project
            .env
            .insert("OTEL_EXPORTER_OTLP_ENDPOINT".into(), endpoint.into());
        let requests = collector.clone();
        std::thread::spawn(move || {
            let mut kept_open = Vec::new();
            for client in listener.incoming() {
                let client = client.unwrap();
                // A handshake that fails leaves no request behind, which is what the tests look for.
                let _ = match &tls {
                    Some(tls) => {
                        let connection = ServerConnection::new(tls.clone()).unwrap();
                        requests.serve(StreamOwned::new(connection, &client), status)
                    }
                    None => requests.serve(&client, status),
                };
                kept_open.push(client);
            }
        });
        collector
    }

    fn serve(&self, client: impl Read + Write, status: Option<&str>) -> io::Result<()> {
        let mut client = BufReader::new(client);
        let mut head = Vec::new();
        for line in client.by_ref().lines() {
            let line = line?;
            if line.is_empty() {
                break;
            }
            head.push(line);
        }
        let length = head.iter().find_map(|line| line.strip_prefix("content-length: "));
        let mut body = vec![0; length.ok_or(io::ErrorKind::UnexpectedEof)?.parse().unwrap()];
        client.read_exact(&mut body)?;
        self.0.lock().unwrap().push((head.join("\n"), body));
        if let Some(status) = status {
            write!(client.get_mut(), "HTTP/1.0 {status}\r\ncontent-length: 0\r\n\r\n")?;
        }
        client.get_mut().flush()
    }

    fn text(&self) -> String {
        self.0
            .lock()
            .unwrap()
            .iter()
            .map(|(head, body)| head.clone() + &String::from_utf8_lossy(body))
            .collect()
    }

    fn spans(&self, operation: &str) -> Vec<Span> {
        let requests = self.0.lock().unwrap();
        let resources = requests
            .iter()
            .flat_map(|(_, body)| ExportTraceServiceRequest::decode(&body[..]).unwrap().resource_spans);
        let spans = resources
            .flat_map(|resource| resource.scope_spans)
            .flat_map(|scope| scope.spans);
        spans.filter(|span| span.name.starts_with(operation)).collect()
    }
}

fn input_tokens(span: &Span) -> i64 {
    let tokens = span
        .attributes
        .iter()
        .find(|attribute| attribute.key == "gen_ai.usage.input_tokens");
    let Some(IntValue(tokens)) = tokens.unwrap().value.clone().unwrap().value else {
        panic!("{span:?}")
    };
    tokens
}

#[test]
fn an_attempt_holds_its_calls_and_tools_and_none_of_their_words() {
    let mut project = Project::new();
    let collector = Collector::start(&mut project, ACCEPTED, None);
    project
        .env
        .insert("OTEL_EXPORTER_OTLP_HEADERS".into(), "x-team=team-secret-1".into());
    let replies = [
        bash("echo private $OTEL_EXPORTER_OTLP_HEADERS"),
        tool("a private name", json!({})),
        say("private"),
    ];
    let keys = json!({"retry": {"fixRounds": 0}});
    project.run_one(
        replies,
        accepting(json!({"commands": ["echo private; false"]})),
        keys,
        1,
    );
    let [batch, attempt] = ["invoke_workflow", "invoke_agent a"].map(|name| collector.spans(name).pop().unwrap());
    let calls = collector.spans("chat worker");
    let tools = collector.spans("execute_tool");
    assert_eq!(attempt.parent_span_id, batch.span_id);
    assert_eq!(
        (Vec::from_iter(calls.iter().map(input_tokens)), input_tokens(&attempt)),
        (vec![90; 3], 270)
    );
    assert_eq!(
        Vec::from_iter(tools.iter().map(|tool| &tool.name)),
        ["execute_tool bash", "execute_tool unknown"]
    );
    for step in calls.iter().chain(&tools) {
        assert_eq!(step.parent_span_id, attempt.span_id);
        let times = [
            attempt.start_time_unix_nano,
            step.start_time_unix_nano,
            step.end_time_unix_nano,
        ];
        assert!(times.is_sorted() && step.end_time_unix_nano <= attempt.end_time_unix_nano);
    }
    for part in [
        "POST /v1/traces",
        "x-team: team-secret-1",
        "acceptance_failed",
        "usage.cache_write.input_tokens",
    ] {
        has(collector.text(), part);
    }
    lacks(collector.text(), "private");
    lacks(collector.text(), &cue("a"));
    lacks(project.provider.calls_to("a")[1].transcript(), "team-secret-1");
}

#[test]
fn a_resumed_batch_stays_one_trace_and_another_batch_has_its_own() {
    let mut project = Project::new();
    let collector = Collector::start(&mut project, ACCEPTED, None);
    let traces = || Vec::from_iter(collector.spans("invoke_workflow").into_iter().map(|span| span.trace_id));
    project.run_one(
        [bash("true"), bash("true"), done()],
        json!({}),
        json!({"budget": {"tokens": 100}}),
        3,
    );
    project.json(&["resume", "--set", "budget.tokens=10000"], 0);
    assert!(collector.spans("").iter().all(|span| span.trace_id == traces()[0]) && traces().len() == 2);
    project.batch([json!({"prompt": "x"})], on_stand_in(), 0);
    assert_ne!(traces()[2], traces()[0]);
}

#[test]
fn a_collector_that_never_answers_is_given_up_and_none_is_used_when_that_is_switched_off() {
    let mut project = Project::new();
    let collector = Collector::start(&mut project, None, None);
    project
        .env
        .insert("OTEL_EXPORTER_OTLP_TIMEOUT".into(), "3600000".into());
    project.env.insert("OTEL_SDK_DISABLED".into(), "true".into());
    project.batch([json!({"prompt": "x"})], on_stand_in(), 0);
    assert_eq!(collector.text(), "");
    project.env.insert("OTEL_SDK_DISABLED".into(), "false".into());
    project.batch([json!({"prompt": "x"})], on_stand_in(), 0);
    has(collector.text(), "invoke_agent");
}

#[test]
fn a_private_authority_is_trusted_through_the_variables_or_the_systems_roots() {
    let mut project = Project::new();
    let tls = private_tls(&project, false);
    let collector = Collector::start(&mut project, ACCEPTED, Some(tls));
    let general = "OTEL_EXPORTER_OTLP_CERTIFICATE";
    let for_traces = "OTEL_EXPORTER_OTLP_TRACES_CERTIFICATE";
    has(
        warnings_with(&mut project, &[("SSL_CERT_FILE", "stranger.pem")]),
        "invalid peer certificate",
    );
    has(
        warnings_with(&mut project, &[(general, "authority.key")]),
        "holds no certificate",
    );
    has(warnings_with(&mut project, &[(general, "absent.pem")]), "absent.pem");
    assert_eq!(collector.text(), "");
    warnings_with(&mut project, &[("SSL_CERT_FILE", "authority.pem")]);
    warnings_with(&mut project, &[(general, "bundle.pem")]);
    warnings_with(
        &mut project,
        &[(general, "stranger.pem"), (for_traces, "authority.pem")],
    );
    assert_eq!(collector.spans("invoke_workflow").len(), 3);
}

#[test]
fn a_collector_that_demands_a_client_certificate_gets_it() {
    let mut project = Project::new();
    let tls = private_tls(&project, true);
    let collector = Collector::start(&mut project, ACCEPTED, Some(tls));
    let authority = ("OTEL_EXPORTER_OTLP_CERTIFICATE", "authority.pem");
    let certificate = ("OTEL_EXPORTER_OTLP_CLIENT_CERTIFICATE", "client.pem");
    let key = "OTEL_EXPORTER_OTLP_CLIENT_KEY";
    has(warnings_with(&mut project, &[authority, certificate]), "go together");
    has(
        warnings_with(&mut project, &[authority, certificate, (key, "stranger.key")]),
        "cannot be used with",
    );
    assert_eq!(collector.text(), "");
    warnings_with(&mut project, &[authority, certificate, (key, "client.key")]);
    has(collector.text(), "invoke_workflow");
}

#[test]
fn exports_that_are_refused_give_one_warning_with_the_cause() {
    let mut project = Project::new();
    let collector = Collector::start(&mut project, Some("401 Unauthorized"), None);
    project.env.insert("OTEL_BSP_MAX_EXPORT_BATCH_SIZE".into(), "1".into());
    let running = project.start_batch([json!({"id": "quick", "prompt": "x"}), waiting("held")], on_stand_in());
    until("the warning, while the batch still runs", || {
        running.output().1.contains("401 Unauthorized")
    });
    project.until_job("held", "status", "running");
    project.run(&["cancel", "held"], 0);
    let (_, warnings) = running.ends_with(1);
    assert!(collector.0.lock().unwrap().len() > 1);
    assert_eq!(
        warnings
            .matches("collector failed: it answered 401 Unauthorized")
            .count(),
        1,
        "{warnings}"
    );
}

#[test]
fn a_provider_has_the_name_that_the_conventions_give_it() {
    let mut project = Project::new();
    let collector = Collector::start(&mut project, ACCEPTED, None);
    project.file(
        "agent/models.json",
        project
            .provider
            .models()
            .to_string()
            .replace("\"scripted\":", "\"xai\":"),
    );
    project.run_one([done()], json!({}), json!({"worker": {"model": "xai/worker"}}), 0);
    for operation in ["invoke_agent", "chat"] {
        let span = collector.spans(operation).pop().unwrap();
        let name = span
            .attributes
            .iter()
            .find(|attribute| attribute.key == "gen_ai.provider.name")
            .unwrap();
        assert_eq!(name.value.clone().unwrap().value, Some(StringValue("x_ai".into())));
    }
}
