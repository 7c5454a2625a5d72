//! Makes a connection to Temporal from the settings, and words the errors of a failed one.

use std::{ffi::OsStr, path::PathBuf, time::Duration};

use temporalio_client::{
    ClientTlsOptions, Connection, ConnectionOptions, RetryOptions, TlsOptions, Url,
    errors::ClientConnectError,
    tonic::{Code, Status},
};

use crate::{
    model::{Error, ErrorCode, Result, TemporalConfig, text::one_line},
    settings::Settings,
};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);

/// All that is needed to connect to Temporal.
#[derive(Clone)]
pub(in crate::remote) struct Endpoint {
    pub config: TemporalConfig,
    pub address: String,
    pub git_remote: String,
    /// The name by which the server knows this process.
    pub(super) identity: String,
    url: Url,
    tls: Option<TlsOptions>,
    api_key: Option<String>,
}

fn settings_error(message: impl Into<String>) -> Error {
    ErrorCode::Settings.because(message)
}

impl Endpoint {
    /// Reads the files and the variable that the settings name.
    pub(in crate::remote) fn new(settings: &Settings, config: &TemporalConfig, name: &str) -> Result<Self> {
        let address = config
            .address
            .clone()
            .ok_or_else(|| settings_error("set temporal.address to the server's HOST:PORT"))?;
        let git_remote = config.git_remote.clone().ok_or_else(|| {
            settings_error(
                "set temporal.gitRemote to a git remote that every host can push to; it will hold code and transcripts",
            )
        })?;
        let read = |key: &str, path: &Option<PathBuf>| {
            let read = |path: PathBuf| {
                std::fs::read(&path)
                    .map_err(|cause| settings_error(format!("temporal.{key}: cannot read {}: {cause}", path.display())))
            };
            path.as_ref().map(|path| read(settings.path(path))).transpose()
        };
        let api_key = match (read("apiKeyFile", &config.api_key_file)?, &config.api_key_env) {
            (Some(_), Some(_)) => {
                return Err(settings_error(
                    "set temporal.apiKeyFile or temporal.apiKeyEnv, not both",
                ));
            }
            (None, Some(name)) => {
                let unset = || settings_error(format!("temporal.apiKeyEnv: the variable {name} is not set"));
                let key = settings.environment.get(OsStr::new(name)).ok_or_else(unset)?;
                Some(key.as_encoded_bytes().to_vec())
            }
            (from_file, None) => from_file,
        };
        let api_key = api_key.map(|key| String::from_utf8_lossy(&key).trim().to_owned());
        // The client would leave such a key out of its calls without a word.
        if api_key
            .as_ref()
            .is_some_and(|key| key.is_empty() || !key.chars().all(|c| c.is_ascii_graphic()))
        {
            return Err(settings_error("Temporal's API key must be one word of ASCII"));
        }
        let client = match (read("tlsCert", &config.tls_cert)?, read("tlsKey", &config.tls_key)?) {
            (Some(cert), Some(key)) => Some(
                ClientTlsOptions::builder()
                    .client_cert(cert)
                    .client_private_key(key)
                    .build(),
            ),
            (None, None) => None,
            _ => return Err(settings_error("temporal.tlsCert and temporal.tlsKey go together")),
        };
        let ca = read("tlsCa", &config.tls_ca)?;
        let domain = config.tls_server_name.clone();
        let is_implied = api_key.is_some() || client.is_some() || ca.is_some() || domain.is_some();
        let tls = config.tls.unwrap_or(is_implied).then(|| {
            TlsOptions::builder()
                .maybe_server_root_ca_cert(ca)
                .maybe_domain(domain)
                .maybe_client_tls_options(client)
                .build()
        });
        let url = Url::parse(&format!("{}://{address}", if tls.is_some() { "https" } else { "http" }))
            .map_err(|cause| settings_error(format!("temporal.address: {cause}")))?;
        let identity = format!("{}@{name}", std::process::id());
        Ok(Self {
            config: config.clone(),
            address,
            git_remote,
            identity,
            url,
            tls,
            api_key,
        })
    }

    pub(super) async fn connect(&self, retries: RetryOptions) -> Result<Connection> {
        let options = ConnectionOptions::new(self.url.clone())
            .identity(&self.identity)
            .maybe_tls_options(self.tls.clone())
            .maybe_api_key(self.api_key.clone())
            .connect_timeout(CONNECT_TIMEOUT)
            .retry_options(retries);
        Connection::connect(options.build()).await.map_err(|error| match error {
            ClientConnectError::SystemInfoCallError(status) => self.refusal(&status),
            other => self.unreachable(&root_cause(&other)),
        })
    }

    /// The error to report for a call that failed with this status.
    pub(super) fn refusal(&self, status: &Status) -> Error {
        let address = &self.address;
        let message = one_line(status.message(), 300);
        match (status.code(), std::error::Error::source(status)) {
            (_, Some(cause)) => self.unreachable(&root_cause(cause)),
            (Code::Unavailable, _) => self.unreachable(&message),
            (Code::Unauthenticated | Code::PermissionDenied, _) => ErrorCode::Preflight.because(format!(
                "Temporal at {address} does not let us in ({message}); check the API key or the certificate"
            )),
            _ => ErrorCode::Preflight.because(format!("Temporal at {address} refused a call: {message}")),
        }
    }

    pub(super) fn unreachable(&self, cause: &str) -> Error {
        ErrorCode::Preflight.because(format!(
            "cannot reach Temporal at {}: {}",
            self.address,
            one_line(cause, 300)
        ))
    }
}

/// The innermost cause of an error, since the layers above it say only "transport error".
fn root_cause(error: &(dyn std::error::Error + 'static)) -> String {
    std::iter::successors(Some(error), |error| error.source())
        .last()
        .unwrap_or(error)
        .to_string()
}

pub(in crate::remote) fn machine_name() -> String {
    nix::unistd::gethostname()
        .unwrap_or_default()
        .to_string_lossy()
        .into_owned()
}
