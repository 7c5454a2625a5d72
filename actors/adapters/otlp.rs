//! The line to an OpenTelemetry collector, set up by the standard `OTEL_*` variables of this process.

use std::{env, time::Duration};

use opentelemetry::{SpanId, TraceId};
use opentelemetry_http::{Bytes, HttpClient, HttpError, Request, Response};
use opentelemetry_otlp::{SpanExporter, WithHttpConfig};
use opentelemetry_sdk::{
    Resource,
    trace::{IdGenerator, RandomIdGenerator, SdkTracerProvider},
};

use super::http;

/// What the specification gives an export, unless a variable says otherwise.
const USUAL_PATIENCE_MS: u64 = 10_000;

/// Nothing, unless an endpoint is set. All its spans belong to this one trace.
pub(crate) fn connect(trace: TraceId) -> Option<SdkTracerProvider> {
    let is = |name, word: &str| variable(name).is_some_and(|value| value.eq_ignore_ascii_case(word));
    of_exporter("ENDPOINT").filter(|_| !is("OTEL_SDK_DISABLED", "true") && !is("OTEL_TRACES_EXPORTER", "none"))?;
    if let Some(protocol) = of_exporter("PROTOCOL").filter(|protocol| protocol != "http/protobuf") {
        tracing::warn!(
            "no spans are sent: OTEL_EXPORTER_OTLP_PROTOCOL is {protocol}, and only http/protobuf is spoken"
        );
        return None;
    }
    let patience = of_exporter("TIMEOUT").and_then(|ms| ms.parse().ok()).unwrap_or(USUAL_PATIENCE_MS);
    let client = Client(http::client(Duration::from_millis(patience)).http_status_as_error(false).build().new_agent());
    let exporter = SpanExporter::builder().with_http().with_http_client(client).build();
    let exporter = exporter.inspect_err(|cause| tracing::warn!("no spans are sent: {cause}")).ok()?;
    let is_named = variable("OTEL_SERVICE_NAME").is_some()
        || variable("OTEL_RESOURCE_ATTRIBUTES").is_some_and(|pairs| pairs.contains("service.name"));
    let resource = if is_named { Resource::builder() } else { Resource::builder().with_service_name("pi-actors") };
    let provider = SdkTracerProvider::builder().with_resource(resource.build()).with_id_generator(OneTrace(trace));
    Some(provider.with_batch_exporter(exporter).build())
}

fn variable(name: &str) -> Option<String> {
    env::var(name).ok().filter(|value| !value.is_empty())
}

fn of_exporter(key: &str) -> Option<String> {
    variable(&format!("OTEL_EXPORTER_OTLP_TRACES_{key}")).or_else(|| variable(&format!("OTEL_EXPORTER_OTLP_{key}")))
}

#[derive(Debug)]
struct OneTrace(TraceId);

impl IdGenerator for OneTrace {
    fn new_trace_id(&self) -> TraceId {
        self.0
    }

    fn new_span_id(&self) -> SpanId {
        RandomIdGenerator::default().new_span_id()
    }
}

#[derive(Debug)]
struct Client(ureq::Agent);

#[async_trait::async_trait]
impl HttpClient for Client {
    /// It blocks, on the thread that the SDK keeps for exports.
    async fn send_bytes(&self, request: Request<Bytes>) -> Result<Response<Bytes>, HttpError> {
        let (head, mut body) = self.0.run(request.map(|body| body.to_vec()))?.into_parts();
        Ok(Response::from_parts(head, body.read_to_vec()?.into()))
    }
}
