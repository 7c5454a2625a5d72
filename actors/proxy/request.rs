//! Reads the head of a request to the proxy, and rewrites heads so that a connection carries only one request.
//! Otherwise a client could send its next request, for another host, down the same connection.

use crate::model::Destination;

const MOST_HEADERS: usize = 200;

/// What a client has asked the proxy for.
#[derive(Debug, PartialEq)]
pub(super) struct ProxyRequest {
    pub destination: Destination,
    /// The request to pass on. It is `None` for `CONNECT`, which asks for a tunnel.
    pub plain: Option<PlainRequest>,
}

/// A request for an `http://` URL.
#[derive(Debug, PartialEq)]
pub(super) struct PlainRequest {
    method: String,
    url: String,
    minor_version: u8,
    /// The header lines to send on, with the empty line that ends them.
    headers: Vec<u8>,
}

impl ProxyRequest {
    /// Parses a head, which ends with its empty line. Returns `None` unless it is a `CONNECT` or asks for an `http://`
    /// URL.
    pub(super) fn parse(head: &[u8]) -> Option<Self> {
        let mut headers = [httparse::EMPTY_HEADER; MOST_HEADERS];
        let mut request = httparse::Request::new(&mut headers);
        request.parse(head).ok().filter(httparse::Status::is_complete)?;
        let method = request.method?;
        let target = request.path?;
        if method == "CONNECT" {
            let (host, port) = target.rsplit_once(':')?;
            // Parsing the host normalizes an address such as `0x7f.1`, and rejects an invalid name.
            let host = url::Host::parse(host).ok()?.to_string();
            return Some(Self {
                destination: Destination::new(&host, Some(port.parse().ok()?)),
                plain: None,
            });
        }
        let url = url::Url::parse(target).ok().filter(|url| url.scheme() == "http")?;
        Some(Self {
            destination: Destination::of_url(&url)?,
            plain: Some(PlainRequest {
                method: method.to_owned(),
                url: url.into(),
                minor_version: request.version?,
                headers: headers_for_one_exchange(request.headers),
            }),
        })
    }
}

impl PlainRequest {
    /// The head to send on. A server gets only the URL's path. If the request goes to another proxy, `for_a_proxy` has
    /// the header line that logs in to it, which may be empty, and that proxy gets the whole URL.
    pub(super) fn head(&self, for_a_proxy: Option<&str>) -> Vec<u8> {
        let after_scheme = self.url.trim_start_matches("http://");
        let path = after_scheme.find('/').map_or("/", |slash| &after_scheme[slash..]);
        let target = if for_a_proxy.is_some() { &self.url } else { path };
        let method = &self.method;
        let version = self.minor_version;
        let login = for_a_proxy.unwrap_or_default();
        let start = format!("{method} {target} HTTP/1.{version}\r\n{login}");
        [start.as_bytes(), &self.headers].concat()
    }
}

/// Writes the header lines and the empty line after them, with `Connection: close` and without the headers that were
/// meant for this proxy. An upgrade turns the connection into a tunnel, so it keeps its own `Connection` header.
fn headers_for_one_exchange(headers: &[httparse::Header<'_>]) -> Vec<u8> {
    let is_an_upgrade = headers
        .iter()
        .any(|header| header.name.eq_ignore_ascii_case("upgrade") && header.value != b"h2c");
    let mut lines = Vec::new();
    for header in headers {
        let name = header.name.to_ascii_lowercase();
        let is_about_the_connection = name == "keep-alive" || name == "connection" && !is_an_upgrade;
        if !is_about_the_connection && name != "proxy-connection" && name != "proxy-authorization" {
            lines.extend([header.name.as_bytes(), b": ", header.value, b"\r\n"].concat());
        }
    }
    if !is_an_upgrade {
        lines.extend(b"Connection: close\r\n");
    }
    lines.extend(b"\r\n");
    lines
}

/// The status of a response, and its head as the client is to get it.
pub(super) fn parse_response(head: &[u8]) -> Option<(u16, Vec<u8>)> {
    let mut headers = [httparse::EMPTY_HEADER; MOST_HEADERS];
    let mut response = httparse::Response::new(&mut headers);
    response.parse(head).ok().filter(httparse::Status::is_complete)?;
    let status = response.code?;
    if status < 200 {
        return Some((status, head.to_vec()));
    }
    let status_line = head.split_inclusive(|byte| *byte == b'\n').next()?;
    let without_upgrade = response
        .headers
        .iter()
        .filter(|header| !header.name.eq_ignore_ascii_case("upgrade"));
    let headers = headers_for_one_exchange(&without_upgrade.copied().collect::<Vec<_>>());
    Some((status, [status_line, &headers].concat()))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn a_tunnels_address_is_read_in_any_spelling() {
        for (target, expected) in [
            ("0x7f.1:80", "127.0.0.1:80"),
            ("[::1]:443", "[::1]:443"),
            ("A.invalid.:1", "a.invalid:1"),
        ] {
            let request = ProxyRequest::parse(format!("CONNECT {target} HTTP/1.1\r\n\r\n").as_bytes()).unwrap();
            assert_eq!(request.destination.to_string(), expected);
        }
    }

    #[test]
    fn a_plain_request_goes_on_as_the_only_one_of_its_connection() {
        let head = b"GET http://a.invalid/x?y=1 HTTP/1.1\r\nHost: a.invalid\r\nProxy-Connection: keep-alive\r\n\r\n";
        let sent = ProxyRequest::parse(head).unwrap().plain.unwrap().head(None);
        assert_eq!(
            sent,
            b"GET /x?y=1 HTTP/1.1\r\nHost: a.invalid\r\nConnection: close\r\n\r\n"
        );
        let (_, answered) = parse_response(b"HTTP/1.1 200 OK\r\nConnection: keep-alive\r\n\r\n").unwrap();
        assert_eq!(answered, b"HTTP/1.1 200 OK\r\nConnection: close\r\n\r\n");
    }

    proptest! {
        #![proptest_config(crate::testing::seeded(512))]

        #[test]
        fn a_request_that_is_taken_has_a_port(method in "GET|CONNECT", target in "(http://)?[ -~]{0,20}") {
            if let Some(request) = ProxyRequest::parse(format!("{method} {target} HTTP/1.1\r\n\r\n").as_bytes()) {
                prop_assert!(request.destination.port.is_some() && !request.destination.host.contains(['/', ' ', '\r']));
            }
        }
    }
}
