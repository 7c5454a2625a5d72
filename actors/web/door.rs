//! Decides which requests are let in. The page can start commands, so only the person who was given its URL is.

use std::io;

use axum::http::{HeaderMap, Method, Uri, header};
use subtle::ConstantTimeEq;

const COOKIE_NAME: &str = "pi-actors";

/// What a request must know to be let in: the page's port, its secret and its path.
pub(super) struct Door {
    port: u16,
    secret: String,
    /// The random path below which the page lives. A browser sends a cookie to every port of a host, and another port may
    /// be a server that a job wrote. The cookie is limited to this path, which that server does not know.
    folder: String,
}

/// The door's verdict on a request.
#[derive(Debug, PartialEq, Eq)]
pub(super) enum Admission {
    /// The request has the secret in its cookie.
    Admitted,
    /// The request is for the printed URL. It gets the cookie, and is sent on to an address without the secret.
    FirstVisit,
    /// The request is for this page, but lacks the secret.
    NoSecret,
    /// The request's `Host` header is not this page's address, or the request comes from another site's page.
    Foreign,
}

impl Door {
    pub(super) fn new(port: u16) -> io::Result<Self> {
        Ok(Self {
            port,
            secret: random_hex(32)?,
            folder: format!("/{}/", random_hex(8)?),
        })
    }

    pub(super) fn url(&self) -> String {
        format!("http://127.0.0.1:{}/?secret={}", self.port, self.secret)
    }

    /// The path of the home view. It starts and ends with a slash.
    pub(super) fn folder(&self) -> &str {
        &self.folder
    }

    /// The value of the `Set-Cookie` header for a first visit.
    pub(super) fn cookie(&self) -> String {
        format!(
            "{COOKIE_NAME}={}; Path={}; HttpOnly; SameSite=Strict",
            self.secret, self.folder
        )
    }

    pub(super) fn admit(&self, method: &Method, uri: &Uri, headers: &HeaderMap) -> Admission {
        // A check of the host stops a site that has pointed its own name at the loopback.
        let host = headers.get(header::HOST).and_then(|host| host.to_str().ok());
        let Some(host) = host.filter(|host| self.is_own_host(host)) else {
            return Admission::Foreign;
        };
        let has_own_origin = match headers.get(header::ORIGIN) {
            Some(origin) => *origin == format!("http://{host}"),
            // A browser names the origin of every request that could change something.
            None => matches!(*method, Method::GET | Method::HEAD),
        };
        if !has_own_origin {
            return Admission::Foreign;
        }
        let in_the_url = uri.query().and_then(|query| query.strip_prefix("secret="));
        if uri.path() == "/" && in_the_url.is_some_and(|given| self.is_the_secret(given)) {
            return Admission::FirstVisit;
        }
        if self.has_cookie(headers) {
            Admission::Admitted
        } else {
            Admission::NoSecret
        }
    }

    fn is_own_host(&self, host: &str) -> bool {
        // A browser leaves out the usual port.
        let (name, port) = host.split_once(':').unwrap_or((host, "80"));
        matches!(name, "127.0.0.1" | "localhost") && port == self.port.to_string()
    }

    fn has_cookie(&self, headers: &HeaderMap) -> bool {
        for line in headers.get_all(header::COOKIE) {
            for cookie in String::from_utf8_lossy(line.as_bytes()).split(';') {
                if let Some((COOKIE_NAME, given)) = cookie.trim().split_once('=')
                    && self.is_the_secret(given)
                {
                    return true;
                }
            }
        }
        false
    }

    fn is_the_secret(&self, given: &str) -> bool {
        given.as_bytes().ct_eq(self.secret.as_bytes()).into()
    }
}

fn random_hex(bytes: usize) -> io::Result<String> {
    let mut random = vec![0; bytes];
    getrandom::fill(&mut random).map_err(|cause| io::Error::other(cause.to_string()))?;
    Ok(random.iter().map(|byte| format!("{byte:02x}")).collect())
}

#[cfg(test)]
mod tests {
    use axum::http::{HeaderName, HeaderValue};

    use super::{Admission::*, *};

    const HOST: (&str, &str) = ("host", "127.0.0.1:4000");
    const COOKIE: (&str, &str) = ("cookie", "theme=café; pi-actors=right");

    fn admit(method: Method, uri: &str, headers: &[(&'static str, &str)]) -> Admission {
        let door = Door {
            port: 4000,
            secret: "right".into(),
            folder: "/folder/".into(),
        };
        let mut map = HeaderMap::new();
        for (name, value) in headers {
            map.insert(
                HeaderName::from_static(name),
                HeaderValue::from_bytes(value.as_bytes()).unwrap(),
            );
        }
        door.admit(&method, &uri.parse().unwrap(), &map)
    }

    #[test]
    fn only_the_whole_secret_opens_the_door() {
        assert_eq!(admit(Method::GET, "/?secret=right", &[HOST]), FirstVisit);
        assert_eq!(admit(Method::GET, "/folder/", &[HOST, COOKIE]), Admitted);
        for uri in [
            "/",
            "/?secret=",
            "/?secret=righ",
            "/?secret=rights",
            "/folder/?secret=right",
        ] {
            assert_eq!(
                admit(Method::GET, uri, &[HOST, ("cookie", "pi-actors=")]),
                NoSecret,
                "{uri}"
            );
        }
    }

    #[test]
    fn another_host_is_refused_even_with_the_secret() {
        for host in [
            "elsewhere.invalid:4000",
            "127.0.0.1:4001",
            "127.0.0.1",
            "localhost.invalid:4000",
        ] {
            assert_eq!(
                admit(Method::GET, "/?secret=right", &[("host", host)]),
                Foreign,
                "{host}"
            );
        }
        assert_eq!(admit(Method::GET, "/folder/", &[COOKIE]), Foreign);
        assert_eq!(
            admit(Method::GET, "/folder/", &[("host", "localhost:4000"), COOKIE]),
            Admitted
        );
    }

    #[test]
    fn a_change_must_come_from_the_page_itself() {
        let post_from = |origin| admit(Method::POST, "/folder/act", &[HOST, COOKIE, ("origin", origin)]);
        assert_eq!(post_from("http://127.0.0.1:4000"), Admitted);
        assert_eq!(post_from("http://127.0.0.1:3000"), Foreign);
        assert_eq!(post_from("null"), Foreign);
        assert_eq!(admit(Method::POST, "/folder/act", &[HOST, COOKIE]), Foreign);
    }
}
