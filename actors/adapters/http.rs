//! What every HTTP client of ours starts from.

use std::{sync::Arc, time::Duration};

use ureq::{Agent, config::ConfigBuilder, tls::TlsConfig, typestate::AgentScope};

/// It follows no redirect, so what is sent goes where the user said, or nowhere.
pub(super) fn client(patience: Duration) -> ConfigBuilder<AgentScope> {
    #[expect(
        deprecated,
        reason = "ring has no post-quantum key exchange, but builds with nothing more than a C compiler"
    )]
    let tls =
        TlsConfig::builder().unversioned_rustls_crypto_provider(Arc::new(rustls::crypto::ring::default_provider()));
    Agent::config_builder().tls_config(tls.build()).timeout_global(Some(patience)).max_redirects(0)
}
