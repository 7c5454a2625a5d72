//! What every HTTP client of ours starts from.

use std::{sync::Arc, time::Duration};

use rustls::crypto::CryptoProvider;
use ureq::{
    Agent,
    config::ConfigBuilder,
    tls::{RootCerts, TlsConfig, TlsConfigBuilder},
    typestate::AgentScope,
};

/// A client that trusts the system's root certificates. It follows no redirect, so what is sent goes where the user
/// said, or nowhere.
pub(super) fn client(timeout: Duration) -> ConfigBuilder<AgentScope> {
    Agent::config_builder()
        .tls_config(tls().build())
        .timeout_global(Some(timeout))
        .max_redirects(0)
}

/// The TLS settings of [`client`], for a caller that has certificates of its own to set.
pub(super) fn tls() -> TlsConfigBuilder {
    let provider = Arc::new(crypto_provider());
    TlsConfig::builder()
        .unversioned_rustls_crypto_provider(provider)
        .root_certs(RootCerts::PlatformVerifier)
}

#[expect(
    deprecated,
    reason = "ring has no post-quantum key exchange, but builds with nothing more than a C compiler"
)]
pub(super) fn crypto_provider() -> CryptoProvider {
    rustls::crypto::ring::default_provider()
}
