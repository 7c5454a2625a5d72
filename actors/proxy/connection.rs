//! Serves one connection that a job has made to the proxy: reads its request, connects, and copies bytes both ways.

use std::{
    io,
    net::{IpAddr, SocketAddr},
    time::Duration,
};

use tokio::{
    io::{AsyncBufRead, AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader},
    net::{TcpStream, lookup_host},
    time::timeout,
};
use tokio_socks::tcp::Socks5Stream;
use url::Url;

use super::{
    Shared,
    request::{PlainRequest, ProxyRequest, parse_response},
    routes::Route,
    upstream,
};
use crate::{adapters::listeners, model::Destination};

/// The size in bytes of the largest HTTP head that is read.
const LONGEST_HEAD: u64 = 128 << 10;
/// How long a client may take to send its request, and how long connecting to the server may take.
const SETUP_TIMEOUT: Duration = Duration::from_secs(60);
/// How long one address is given before the next is tried beside it.
const HEAD_START: Duration = Duration::from_millis(250);
const UPLOAD_BUFFER: usize = 16 << 10;
const DOWNLOAD_BUFFER: usize = 256 << 10;

type Stream = BufReader<TcpStream>;

/// Why a request is not passed on.
struct Failure {
    /// The HTTP status code, with its reason phrase.
    status: &'static str,
    /// A sentence for the client, which becomes the response's body.
    why: String,
}

impl From<io::Error> for Failure {
    fn from(cause: io::Error) -> Self {
        Self {
            status: "502 Bad Gateway",
            why: cause.to_string(),
        }
    }
}

/// Answers one request to the proxy.
pub(super) async fn proxy(client: TcpStream, shared: &Shared) -> io::Result<()> {
    let mut client = buffered(client)?;
    let head = timeout(SETUP_TIMEOUT, read_head(&mut client)).await??;
    let Some(request) = ProxyRequest::parse(&head) else {
        let failure = Failure {
            status: "400 Bad Request",
            why: "this is a proxy".into(),
        };
        return answer(client, failure).await;
    };
    let opened = timeout(SETUP_TIMEOUT, open(&request, shared)).await;
    match opened.unwrap_or_else(|elapsed| Err(io::Error::from(elapsed).into())) {
        Ok(server) if request.plain.is_some() => relay(client, server, true).await,
        Ok(server) => {
            client.write_all(b"HTTP/1.1 200 Connection established\r\n\r\n").await?;
            relay(client, server, false).await
        }
        Err(failure) => answer(client, failure).await,
    }
}

/// Passes a connection on to a port of this machine's loopback.
#[cfg(target_os = "linux")]
pub(super) async fn forward(client: TcpStream, port: u16, shared: &Shared) -> io::Result<()> {
    use std::net::{Ipv4Addr, Ipv6Addr};
    // The port was chosen by a confined command, so it is checked again here.
    if !shared.routes.local_ports().contains(&port) {
        return Err(io::ErrorKind::PermissionDenied.into());
    }
    let loopback = [IpAddr::from(Ipv4Addr::LOCALHOST), Ipv6Addr::LOCALHOST.into()];
    let server = TcpStream::connect(&loopback.map(|address| SocketAddr::new(address, port))[..]).await?;
    relay(buffered(client)?, buffered(server)?, false).await
}

fn buffered(stream: TcpStream) -> io::Result<Stream> {
    stream.set_nodelay(true)?;
    Ok(BufReader::new(stream))
}

/// Sends the client an error response, and closes the connection.
async fn answer(mut client: Stream, Failure { status, why }: Failure) -> io::Result<()> {
    let body = format!("pi-actors: {why}\n");
    let head = format!(
        "HTTP/1.1 {status}\r\nContent-Length: {}\r\nConnection: close\r\n\r\n",
        body.len()
    );
    client.write_all((head + &body).as_bytes()).await?;
    client.shutdown().await?;
    // Closing a socket with unread data resets it, and the client could lose the answer.
    let _ = timeout(
        Duration::from_secs(1),
        tokio::io::copy_buf(&mut client, &mut tokio::io::sink()),
    )
    .await;
    Ok(())
}

/// Reads the head of an HTTP request or response, up to and including the empty line that ends it.
async fn read_head(stream: &mut (impl AsyncBufRead + Unpin)) -> io::Result<Vec<u8>> {
    let mut limited = stream.take(LONGEST_HEAD);
    let mut head = Vec::new();
    while !head.ends_with(b"\n\r\n") && !head.ends_with(b"\n\n") {
        if limited.read_until(b'\n', &mut head).await? == 0 {
            return Err(io::Error::other("the head is cut short, or too long"));
        }
    }
    Ok(head)
}

/// Connects to the request's destination if the routes allow it, directly or through the user's proxy. For a plain HTTP
/// request it also sends the head.
async fn open(request: &ProxyRequest, shared: &Shared) -> Result<Stream, Failure> {
    let destination = &request.destination;
    let port = request.destination.port.unwrap_or_default();
    let mut resolved = Vec::new();
    if shared.routes.may_allow(destination) {
        let found = lookup_host((destination.host.as_str(), port)).await;
        resolved.extend(found.into_iter().flatten().map(|address| address.ip()));
    }
    let mut server = match shared
        .routes
        .judge(destination, &resolved, &listeners::own_addresses()?)
    {
        Route::Direct(addresses) => connect(&addresses, port).await?,
        Route::Through(proxy) if proxy.scheme() == "http" => {
            return Ok(through_http(proxy, destination, request.plain.as_ref()).await?);
        }
        Route::Through(proxy) => through_socks(proxy, destination).await?,
        Route::UnknownHost => return Err(io::Error::other(format!("{} has no address", destination.host)).into()),
        Route::Refused => {
            shared.note_refusal(destination);
            let why = format!("the sandbox refuses {destination}; only the user can add it to sandbox.allow");
            return Err(Failure {
                status: "403 Forbidden by the sandbox",
                why,
            });
        }
    };
    if let Some(plain) = &request.plain {
        server.write_all(&plain.head(None)).await?;
    }
    Ok(buffered(server)?)
}

/// Connects to whichever address answers first. The attempts overlap, so a broken IPv6 route costs only a moment.
async fn connect(addresses: &[IpAddr], port: u16) -> io::Result<TcpStream> {
    let tries = addresses.iter().zip(0..).map(|(address, position)| {
        Box::pin(async move {
            if position > 0 {
                tokio::time::sleep(HEAD_START * position).await;
            }
            TcpStream::connect(SocketAddr::new(*address, port)).await
        })
    });
    futures_util::future::select_ok(tries).await.map(|(stream, _)| stream)
}

async fn connect_to_proxy(proxy: &Url, usual_port: u16) -> io::Result<TcpStream> {
    let host = proxy.host_str().unwrap_or_default().trim_matches(['[', ']']);
    let connected = TcpStream::connect((host, proxy.port().unwrap_or(usual_port))).await;
    connected.map_err(|cause| io::Error::other(format!("cannot reach the user's proxy at {host}: {cause}")))
}

/// Goes through the user's HTTP proxy: passes a plain request on to it, or else asks it for a tunnel.
async fn through_http(proxy: &Url, destination: &Destination, plain: Option<&PlainRequest>) -> io::Result<Stream> {
    let mut server = buffered(connect_to_proxy(proxy, 80).await?)?;
    let login = upstream::authorization(proxy);
    if let Some(plain) = plain {
        server.write_all(&plain.head(Some(&login))).await?;
        return Ok(server);
    }
    let request = format!("CONNECT {destination} HTTP/1.1\r\nHost: {destination}\r\n{login}\r\n");
    server.write_all(request.as_bytes()).await?;
    match parse_response(&read_head(&mut server).await?) {
        Some((200..300, _)) => Ok(server),
        Some((status, _)) => Err(io::Error::other(format!("the user's proxy answered {status}"))),
        None => Err(io::Error::other("the user's proxy does not speak HTTP")),
    }
}

/// Opens a tunnel to the destination through the user's SOCKS5 proxy.
async fn through_socks(proxy: &Url, destination: &Destination) -> io::Result<TcpStream> {
    let socket = connect_to_proxy(proxy, 1080).await?;
    let target = (destination.host.as_str(), destination.port.unwrap_or_default());
    let opened = match upstream::login(proxy) {
        Some(upstream::Login { user, password }) => {
            Socks5Stream::connect_with_password_and_socket(socket, target, &user, &password).await
        }
        None => Socks5Stream::connect_with_socket(socket, target).await,
    };
    opened.map(Socks5Stream::into_inner).map_err(io::Error::other)
}

/// Copies both ways until both sides have finished. With `is_plain_http`, the response's head is rewritten on the way.
async fn relay(client: Stream, server: Stream, is_plain_http: bool) -> io::Result<()> {
    let early_upload = client.buffer().to_vec();
    let early_download = server.buffer().to_vec();
    let (from_client, mut to_client) = client.into_inner().into_split();
    let (from_server, mut to_server) = server.into_inner().into_split();
    let mut from_client = BufReader::with_capacity(UPLOAD_BUFFER, AsyncReadExt::chain(&early_upload[..], from_client));
    let mut from_server =
        BufReader::with_capacity(DOWNLOAD_BUFFER, AsyncReadExt::chain(&early_download[..], from_server));
    let upload = async {
        // A server may answer and stop reading, and its answer must still arrive.
        let _ = tokio::io::copy_buf(&mut from_client, &mut to_server).await;
        let _ = to_server.shutdown().await;
        Ok(())
    };
    let download = async {
        let mut awaits_a_head = is_plain_http;
        while awaits_a_head {
            let head = parse_response(&read_head(&mut from_server).await?);
            let (status, head) = head.ok_or_else(|| io::Error::other("the server does not speak HTTP"))?;
            to_client.write_all(&head).await?;
            // Another head follows an interim response, unless that one switches protocols.
            awaits_a_head = status < 200 && status != 101;
        }
        tokio::io::copy_buf(&mut from_server, &mut to_client).await?;
        to_client.shutdown().await
    };
    tokio::try_join!(upload, download).map(drop)
}
