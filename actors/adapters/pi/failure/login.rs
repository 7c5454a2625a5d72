//! Recognises a login that the provider no longer accepts, and names the command that renews it.

use std::sync::LazyLock;

use regex::Regex;

use super::{pattern, reply::ErrorReply};

/// The words with which pi begins the error of a failed refresh, whatever the cause. The provider's name follows.
pub(super) const REFRESH_FAILED: &str = "OAuth refresh failed for ";

/// The pattern of a failed refresh, which captures the provider's name and the cause.
static REFRESH: LazyLock<Regex> = LazyLock::new(|| pattern(&format!("(?s){REFRESH_FAILED}([^\\s:]+)(.*)")));
/// The pattern of a failed refresh's status. Each provider words it differently: `status=400`, `(HTTP 400)`, `failed
/// (400)`, `: 400 Bad Request`.
static STATUS: LazyLock<Regex> = LazyLock::new(|| pattern(r"[ =(]([45][0-9][0-9])\b"));
static TOKEN_IS_DEAD: LazyLock<Regex> =
    LazyLock::new(|| pattern("invalid_grant|(token|session)[a-z _]*(expired|revoked|reused)"));
/// The logins that a cloud's own SDK keeps: what it says of a dead one, and the command that renews it.
static CLOUD_LOGINS: LazyLock<[(Regex, &str); 3]> = LazyLock::new(|| {
    [
        (pattern("to refresh this SSO session"), "aws sso login"),
        (
            pattern(r"(expired|password)\. Please reauthenticate|failed to load a token for session"),
            "aws login",
        ),
        (
            pattern("invalid_rapt|^invalid_grant"),
            "gcloud auth application-default login",
        ),
    ]
});

/// The command that the user must run, if the error says that a login is dead.
pub(super) fn command_to_log_in(reply: &ErrorReply<'_>) -> Option<String> {
    if let Some(found) = REFRESH.captures(&reply.text) {
        let (_, [provider, cause]) = found.extract();
        // Only the first number is the status. The body that follows it may hold any other.
        let is_dead = match STATUS.captures(cause) {
            Some(status) => ["400", "401", "403"].contains(&&status[1]),
            None => TOKEN_IS_DEAD.is_match(cause),
        };
        return is_dead.then(|| format!("pi auth login {provider}"));
    }
    // A token can be revoked before it expires, and pi then sends it without a refresh.
    if let Some(provider) = &reply.facts.oauth_provider
        && reply.status == Some(401)
    {
        return Some(format!("pi auth login {provider}"));
    }
    let (_, command) = CLOUD_LOGINS.iter().find(|(words, _)| words.is_match(&reply.text))?;
    Some((*command).to_owned())
}
