//! A batch as a trace, under OpenTelemetry's conventions for generative AI. A span holds ids, names, counts and kinds
//! of failure: never a prompt, an output, a command or a reason, which may quote them.

use std::{
    collections::HashMap,
    time::{Duration, SystemTime},
};

use jiff::Timestamp;
use opentelemetry::{
    Context, KeyValue, TraceId,
    trace::{Span, SpanBuilder, SpanKind, Status, TraceContextExt, TracerProvider},
};
use opentelemetry_sdk::trace::{SdkTracer, SdkTracerProvider};

use crate::{
    adapters::{blocking, otlp, store::Commit},
    model::{Attempt, BatchState, BatchStatus, EventType, FailureKind, JobId, Step, StepKind, Usage, text::digest},
};

/// How long the export of the last spans may take, so that a collector that hangs delays an exit by less than 3 s.
const LAST_EXPORT: Duration = Duration::from_millis(2500);

/// One supervisor's work on a batch, as a root span. The trace's id comes from the batch's, so a `resume` adds to it.
pub(crate) struct Telemetry {
    provider: SdkTracerProvider,
    tracer: SdkTracer,
    root: Context,
    /// The steps of the attempts whose ends are yet to be committed.
    steps: HashMap<JobId, Vec<Step>>,
}

impl Telemetry {
    /// Begins the batch's root span. Returns `None` if there is no collector to send it to.
    pub(crate) fn start(batch: &BatchStatus) -> Option<Self> {
        let half = |which: u8| u128::from(digest(format!("{which} {}", batch.batch_id)));
        let provider = otlp::connect(TraceId::from(half(0) << 64 | half(1)))?;
        let tracer = provider.tracer("pi-actors");
        let about = [
            KeyValue::new("gen_ai.workflow.name", batch.batch_name.clone()),
            KeyValue::new("pi_actors.batch.id", batch.batch_id.to_string()),
        ];
        // A span of the program that embeds us would bring another trace's id.
        let span = operation("invoke_workflow", &batch.batch_name, about).start_with_context(&tracer, &Context::new());
        Some(Self {
            provider,
            tracer,
            root: Context::new().with_span(span),
            steps: HashMap::new(),
        })
    }

    /// Keeps an attempt's steps until its end is committed.
    pub(crate) fn keep(&mut self, job: &JobId, steps: Vec<Step>) {
        self.steps.insert(job.clone(), steps);
    }

    /// Sends the spans of the attempts that end in this commit.
    pub(crate) fn follow(&mut self, commit: &Commit) {
        let endings = commit
            .events
            .iter()
            .filter(|event| event.kind == EventType::AttemptFinished);
        for id in endings.filter_map(|event| event.attempt_id.as_ref()) {
            if let Some((job, attempt)) = commit.attempts.iter().rfind(|(_, attempt)| attempt.attempt_id == *id) {
                self.send(job, attempt);
            }
        }
    }

    /// Sends an attempt's span, with a child span for each of its steps.
    fn send(&mut self, job: &JobId, attempt: &Attempt) {
        let (provider, model) = attempt
            .model
            .as_deref()
            .and_then(|model| model.split_once('/'))
            .unwrap_or_default();
        let on_model = [
            KeyValue::new("gen_ai.provider.name", provider_name(provider).to_owned()),
            KeyValue::new("gen_ai.request.model", model.to_owned()),
        ];
        let about = [
            KeyValue::new("gen_ai.agent.name", job.to_string()),
            KeyValue::new("gen_ai.agent.id", attempt.attempt_id.to_string()),
            KeyValue::new("pi_actors.attempt.role", attempt.role.to_string()),
            KeyValue::new("pi_actors.attempt.cause", attempt.cause.to_string()),
        ];
        let verdict = attempt
            .status
            .map(|status| KeyValue::new("pi_actors.attempt.status", status.to_string()));
        let about = about
            .into_iter()
            .chain(verdict)
            .chain(on_model.clone())
            .chain(usage(attempt.usage));
        let span = operation("invoke_agent", job.as_str(), about).with_start_time(system_time(attempt.started_at));
        let mut span = span.start_with_context(&self.tracer, &self.root);
        let parent = Context::new().with_remote_span_context(span.span_context().clone());
        for Step { kind, from, to, failed } in self.steps.remove(job).unwrap_or_default() {
            let step = match kind {
                StepKind::Model(used) => operation("chat", model, on_model.clone().into_iter().chain(usage(used)))
                    .with_kind(SpanKind::Client),
                StepKind::Tool(tool) => {
                    operation("execute_tool", &tool, [KeyValue::new("gen_ai.tool.name", tool.clone())])
                }
            };
            let mut step = step
                .with_start_time(system_time(from))
                .start_with_context(&self.tracer, &parent);
            end(&mut step, failed.then(|| "_OTHER".into()), to);
        }
        let failure = (attempt.failure_kind != FailureKind::None).then(|| attempt.failure_kind.to_string());
        end(&mut span, failure, attempt.finished_at.unwrap_or(attempt.started_at));
    }

    /// Ends the root span, and waits a short while for the last spans to be sent.
    pub(crate) async fn finish(self, batch: BatchStatus) {
        let span = self.root.span();
        span.set_attribute(KeyValue::new("pi_actors.batch.status", batch.status.to_string()));
        if batch.status.has_ended() && batch.status != BatchState::Success {
            span.set_attribute(KeyValue::new("error.type", batch.status.to_string()));
            span.set_status(Status::error(""));
        }
        span.end();
        let provider = self.provider.clone();
        if let Err(cause) = blocking(move || provider.shutdown_with_timeout(LAST_EXPORT)).await {
            tracing::warn!("the collector may lack some spans: {cause}");
        }
    }
}

impl Drop for Telemetry {
    /// Ends the trace after a crash. The export goes to another thread, since the provider's own drop would wait for
    /// the collector on the actors' thread.
    fn drop(&mut self) {
        self.root.span().end();
        let provider = self.provider.clone();
        std::thread::spawn(move || provider.shutdown_with_timeout(LAST_EXPORT));
    }
}

/// Begins to build the span of an operation, named as the conventions ask.
fn operation(name: &'static str, subject: &str, about: impl IntoIterator<Item = KeyValue>) -> SpanBuilder {
    SpanBuilder::from_name(format!("{name} {subject}"))
        .with_attributes([KeyValue::new("gen_ai.operation.name", name)].into_iter().chain(about))
}

/// The conventions' name for one of pi's providers. Any other keeps pi's name, which for `anthropic`, `openai`, `groq`
/// and `deepseek` is the conventions' too.
fn provider_name(in_pi: &str) -> &str {
    match in_pi {
        "amazon-bedrock" => "aws.bedrock",
        "azure" => "azure.ai.openai",
        "google" => "gcp.gemini",
        "google-ai-ultra" => "gcp.gen_ai",
        "google-vertex" => "gcp.vertex_ai",
        "kimi-coding" | "moonshotai" | "moonshotai-cn" => "moonshot_ai",
        "mistral" => "mistral_ai",
        "openai-codex" => "openai",
        "xai" => "x_ai",
        other => other,
    }
}

/// The attributes for a usage. By the conventions, the input includes what was read from the cache and written to it.
fn usage(usage: Usage) -> impl Iterator<Item = KeyValue> {
    let counts = [
        ("gen_ai.usage.input_tokens", usage.whole_input()),
        ("gen_ai.usage.output_tokens", usage.output),
        ("gen_ai.usage.cache_read.input_tokens", usage.cache_read),
        ("gen_ai.usage.cache_write.input_tokens", usage.cache_write),
    ];
    let counts = counts.map(|(key, count)| KeyValue::new(key, i64::try_from(count).unwrap_or(i64::MAX)));
    counts
        .into_iter()
        .chain([KeyValue::new("pi_actors.usage.cost", usage.cost)])
}

/// Ends a span, as an error of this type if `failure` is given.
fn end(span: &mut impl Span, failure: Option<String>, at: Timestamp) {
    if let Some(failure) = failure {
        span.set_attribute(KeyValue::new("error.type", failure));
        span.set_status(Status::error(""));
    }
    span.end_with_timestamp(system_time(at));
}

fn system_time(at: Timestamp) -> SystemTime {
    at.try_into().unwrap_or(SystemTime::UNIX_EPOCH)
}
