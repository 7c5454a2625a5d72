//! The connection to an OpenTelemetry collector, set up by the standard `OTEL_*` variables of this process.

use std::{
    env, fs,
    sync::atomic::{AtomicBool, Ordering},
    time::Duration,
};

use opentelemetry::{SpanId, TraceId};
use opentelemetry_http::{Bytes, HttpClient, HttpError, Request, Response};
use opentelemetry_otlp::{SpanExporter, WithHttpConfig};
use opentelemetry_sdk::{
    Resource,
    trace::{IdGenerator, RandomIdGenerator, SdkTracerProvider},
};
use rustls::{
    pki_types::{CertificateDer, PrivateKeyDer},
    sign::CertifiedKey,
};
use ureq::tls::{Certificate, ClientCert, PemItem, PrivateKey, RootCerts, TlsConfig, parse_pem};

use super::http;
use crate::model::redact::redact;

/// The time that the specification gives an export, unless a variable says otherwise.
const DEFAULT_TIMEOUT_MS: u64 = 10_000;

/// A provider whose spans all belong to this one trace. There is none unless an endpoint is set, and a variable that
/// cannot be followed gives a warning and none.
pub fn connect(trace: TraceId) -> Option<SdkTracerProvider> {
    let is = |name, word: &str| variable(name).is_some_and(|value| value.eq_ignore_ascii_case(word));
    if exporter_variable("ENDPOINT").is_none() || is("OTEL_SDK_DISABLED", "true") || is("OTEL_TRACES_EXPORTER", "none")
    {
        return None;
    }
    let exporter = exporter()
        .inspect_err(|why| tracing::warn!("no spans are sent: {why}"))
        .ok()?;
    let is_named = variable("OTEL_SERVICE_NAME").is_some()
        || variable("OTEL_RESOURCE_ATTRIBUTES").is_some_and(|pairs| pairs.contains("service.name"));
    let resource = if is_named {
        Resource::builder()
    } else {
        Resource::builder().with_service_name("pi-actors")
    };
    let provider = SdkTracerProvider::builder()
        .with_resource(resource.build())
        .with_id_generator(OneTrace(trace));
    Some(provider.with_batch_exporter(exporter).build())
}

fn exporter() -> Result<SpanExporter, String> {
    if let Some(protocol) = exporter_variable("PROTOCOL").filter(|protocol| protocol != "http/protobuf") {
        return Err(format!(
            "OTEL_EXPORTER_OTLP_PROTOCOL is {protocol}, and only http/protobuf is spoken"
        ));
    }
    let timeout = exporter_variable("TIMEOUT")
        .and_then(|ms| ms.parse().ok())
        .unwrap_or(DEFAULT_TIMEOUT_MS);
    let config = http::client(Duration::from_millis(timeout))
        .tls_config(tls_config()?)
        .http_status_as_error(false);
    let client = Client {
        agent: config.build().new_agent(),
        is_failing: AtomicBool::new(false),
    };
    SpanExporter::builder()
        .with_http()
        .with_http_client(client)
        .build()
        .map_err(|cause| cause.to_string())
}

/// The TLS settings that the variables ask for. The exporter's crate reads none of these for HTTP.
fn tls_config() -> Result<TlsConfig, String> {
    let mut tls = http::tls();
    if let Some(path) = exporter_variable("CERTIFICATE") {
        tls = tls.root_certs(RootCerts::new_with_certs(&read_certificates(&path)?));
    }
    match (exporter_variable("CLIENT_CERTIFICATE"), exporter_variable("CLIENT_KEY")) {
        (Some(chain), Some(key)) => tls = tls.client_cert(Some(read_client_certificate(&chain, &key)?)),
        (None, None) => {}
        _ => return Err("OTEL_EXPORTER_OTLP_CLIENT_CERTIFICATE and OTEL_EXPORTER_OTLP_CLIENT_KEY go together".into()),
    }
    Ok(tls.build())
}

/// Reads all the certificates in a PEM file, which must have at least one.
fn read_certificates(path: &str) -> Result<Vec<Certificate<'static>>, String> {
    let pem = fs::read(path).map_err(|cause| format!("cannot read the certificate {path}: {cause}"))?;
    let mut certificates = Vec::new();
    for item in parse_pem(&pem) {
        if let PemItem::Certificate(certificate) = item.map_err(|cause| format!("{path} is not PEM: {cause}"))? {
            certificates.push(certificate);
        }
    }
    if certificates.is_empty() {
        return Err(format!("{path} holds no certificate in PEM format"));
    }
    Ok(certificates)
}

fn read_client_certificate(chain_path: &str, key_path: &str) -> Result<ClientCert, String> {
    let chain = read_certificates(chain_path)?;
    let pem = fs::read(key_path).map_err(|cause| format!("cannot read the key {key_path}: {cause}"))?;
    let key = PrivateKey::from_pem(&pem).map_err(|cause| format!("{key_path} holds no key in PEM format: {cause}"))?;
    // ureq panics at its first connection if the two do not fit, so rustls is asked beforehand.
    let chain_der = chain
        .iter()
        .map(|certificate| CertificateDer::from(certificate.der().to_vec()))
        .collect();
    let key_der = PrivateKeyDer::try_from(key.der().to_vec()).map_err(|cause| format!("{key_path}: {cause}"))?;
    CertifiedKey::from_der(chain_der, key_der, &http::crypto_provider())
        .map_err(|cause| format!("the key {key_path} cannot be used with {chain_path}: {cause}"))?;
    Ok(ClientCert::new_with_certs(&chain, key))
}

fn variable(name: &str) -> Option<String> {
    env::var(name).ok().filter(|value| !value.is_empty())
}

/// Reads one of the exporter's variables. The form for traces wins over the general one.
fn exporter_variable(key: &str) -> Option<String> {
    variable(&format!("OTEL_EXPORTER_OTLP_TRACES_{key}")).or_else(|| variable(&format!("OTEL_EXPORTER_OTLP_{key}")))
}

/// A generator of ids that puts every span in one trace.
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

/// The exporter's HTTP client. It is also what warns of a failed export, because the SDK drops the cause.
#[derive(Debug)]
struct Client {
    agent: ureq::Agent,
    /// Whether the last export failed. A collector that stays down gets one warning, and not one every few seconds.
    is_failing: AtomicBool,
}

impl Client {
    fn send(&self, request: Request<Bytes>) -> Result<Response<Bytes>, ureq::Error> {
        let (head, mut body) = self.agent.run(request.map(|body| body.to_vec()))?.into_parts();
        Ok(Response::from_parts(head, body.read_to_vec()?.into()))
    }
}

#[async_trait::async_trait]
impl HttpClient for Client {
    /// Sends one export. This blocks, on the thread that the SDK keeps for exports.
    async fn send_bytes(&self, request: Request<Bytes>) -> Result<Response<Bytes>, HttpError> {
        let reply = self.send(request);
        let failure = match &reply {
            Ok(response) if response.status().is_success() => None,
            // The body is left out, since a collector may quote our headers in it.
            Ok(response) => Some(format!("it answered {}", response.status())),
            Err(cause) => Some(redact(&cause.to_string())),
        };
        let was_failing = self.is_failing.swap(failure.is_some(), Ordering::Relaxed);
        if !was_failing && let Some(why) = failure {
            tracing::warn!("an export of spans to the OpenTelemetry collector failed: {why}");
        }
        Ok(reply?)
    }
}
