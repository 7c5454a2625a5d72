//! The spans that an OpenTelemetry collector gets.

use std::{
    io::{BufRead, BufReader, Read, Write},
    net::TcpListener,
    sync::{Arc, Mutex},
};

use opentelemetry_proto::tonic::{
    collector::trace::v1::ExportTraceServiceRequest, common::v1::any_value::Value::IntValue, trace::v1::Span,
};
use prost::Message;
use serde_json::json;

use crate::support::*;

/// Its head and its body.
type Request = (String, Vec<u8>);

#[derive(Clone, Default)]
struct Collector(Arc<Mutex<Vec<Request>>>);

impl Collector {
    fn of(project: &mut Project, answers: bool) -> Self {
        let (listener, collector) = (TcpListener::bind("127.0.0.1:0").unwrap(), Self::default());
        let endpoint = format!("http://{}", listener.local_addr().unwrap());
        project.env.insert("OTEL_EXPORTER_OTLP_ENDPOINT".into(), endpoint.into());
        let requests = collector.clone();
        std::thread::spawn(move || {
            let mut held = Vec::new();
            for client in listener.incoming() {
                let mut client = BufReader::new(client.unwrap());
                let head: Vec<_> =
                    client.by_ref().lines().map(Result::unwrap).take_while(|it| !it.is_empty()).collect();
                let length = head.iter().find_map(|line| line.strip_prefix("content-length: ")).unwrap();
                let mut body = vec![0; length.parse().unwrap()];
                client.read_exact(&mut body).unwrap();
                requests.0.lock().unwrap().push((head.join("\n"), body));
                if answers {
                    client.get_mut().write_all(b"HTTP/1.0 200 OK\r\ncontent-length: 0\r\n\r\n").unwrap();
                } else {
                    held.push(client);
                }
            }
        });
        collector
    }

    fn text(&self) -> String {
        self.0.lock().unwrap().iter().map(|(head, body)| head.clone() + &String::from_utf8_lossy(body)).collect()
    }

    fn spans(&self, operation: &str) -> Vec<Span> {
        let requests = self.0.lock().unwrap();
        let resources =
            requests.iter().flat_map(|(_, body)| ExportTraceServiceRequest::decode(&body[..]).unwrap().resource_spans);
        let spans = resources.flat_map(|resource| resource.scope_spans).flat_map(|scope| scope.spans);
        spans.filter(|span| span.name.starts_with(operation)).collect()
    }
}

fn input_tokens(span: &Span) -> i64 {
    let tokens = span.attributes.iter().find(|attribute| attribute.key == "gen_ai.usage.input_tokens");
    let Some(IntValue(tokens)) = tokens.unwrap().value.clone().unwrap().value else { panic!("{span:?}") };
    tokens
}

#[test]
fn an_attempt_holds_its_calls_and_tools_and_none_of_their_words() {
    let mut project = Project::new();
    let collector = Collector::of(&mut project, true);
    project.env.insert("OTEL_EXPORTER_OTLP_HEADERS".into(), "x-team=team-secret-1".into());
    let replies = [bash("echo private $OTEL_EXPORTER_OTLP_HEADERS"), tool("a private name", json!({})), say("private")];
    let keys = json!({"retry": {"fixRounds": 0}});
    project.run_one(replies, accepting(json!({"commands": ["echo private; false"]})), keys, 1);
    let [batch, attempt] = ["invoke_workflow", "invoke_agent a"].map(|name| collector.spans(name).pop().unwrap());
    let (calls, tools) = (collector.spans("chat worker"), collector.spans("execute_tool"));
    assert_eq!(attempt.parent_span_id, batch.span_id);
    assert_eq!((Vec::from_iter(calls.iter().map(input_tokens)), input_tokens(&attempt)), (vec![90; 3], 270));
    assert_eq!(Vec::from_iter(tools.iter().map(|tool| &tool.name)), ["execute_tool bash", "execute_tool unknown"]);
    for step in calls.iter().chain(&tools) {
        assert_eq!(step.parent_span_id, attempt.span_id);
        let times = [attempt.start_time_unix_nano, step.start_time_unix_nano, step.end_time_unix_nano];
        assert!(times.is_sorted() && step.end_time_unix_nano <= attempt.end_time_unix_nano);
    }
    ["POST /v1/traces", "x-team: team-secret-1", "acceptance_failed"].iter().for_each(|it| has(collector.text(), it));
    ["private", &cue("a")].iter().for_each(|words| lacks(collector.text(), words));
    lacks(project.provider.calls_to("a")[1].transcript(), "team-secret-1");
}

#[test]
fn a_resumed_batch_stays_one_trace_and_another_batch_has_its_own() {
    let mut project = Project::new();
    let collector = Collector::of(&mut project, true);
    let traces = || Vec::from_iter(collector.spans("invoke_workflow").into_iter().map(|span| span.trace_id));
    project.run_one([bash("true"), bash("true"), done()], json!({}), json!({"budget": {"tokens": 100}}), 3);
    project.json(&["resume", "--set", "budget.tokens=10000"], 0);
    assert!(collector.spans("").iter().all(|span| span.trace_id == traces()[0]) && traces().len() == 2);
    project.run_one([done()], json!({}), json!({}), 0);
    assert_ne!(traces()[2], traces()[0]);
}

#[test]
fn a_collector_that_never_answers_is_given_up_and_none_is_used_when_that_is_switched_off() {
    let mut project = Project::new();
    let collector = Collector::of(&mut project, false);
    project.env.insert("OTEL_EXPORTER_OTLP_TIMEOUT".into(), "3600000".into());
    project.env.insert("OTEL_SDK_DISABLED".into(), "true".into());
    project.run_one([done()], json!({}), json!({}), 0);
    assert_eq!(collector.text(), "");
    project.env.insert("OTEL_SDK_DISABLED".into(), "false".into());
    project.run_one([done()], json!({}), json!({}), 0);
    has(collector.text(), "invoke_agent");
}
