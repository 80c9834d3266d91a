//! The proxies that the environment names.
//!
//! A loopback URL bypasses a proxy, so these tests call their server `127.1`. The client takes that
//! for a host name, and the system resolves it to the loopback address without asking DNS.

use crate::support::*;
use gpir::Mode;
use std::collections::HashSet;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{Ipv4Addr, SocketAddr, TcpListener, TcpStream};
use std::process::Output;
use std::sync::mpsc::{self, Receiver};
use std::thread;

/// A SOCKS or HTTP proxy, which passes every connection on to one server, whatever it is asked for.
struct MockProxy {
    address: SocketAddr,
    /// The host and port that each connection asked for.
    target: Receiver<String>,
}

impl MockProxy {
    fn to(server: &Mock) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let (address, (sender, target)) = (listener.local_addr().unwrap(), mpsc::channel());
        let server = server.url.strip_prefix("http://").unwrap().to_owned();
        let relay = move |client: io::Result<TcpStream>| -> io::Result<u64> {
            let mut client = BufReader::new(client?);
            let target = match take(&mut client, 1)?[0] {
                4 => socks4_handshake(&mut client)?,
                b'C' => connect_handshake(&mut client)?,
                _ => socks5_handshake(&mut client)?,
            };
            sender.send(target).map_err(io::Error::other)?;
            let mut onward = TcpStream::connect(server)?;
            let (mut from, mut to) = (onward.try_clone()?, client.get_ref().try_clone()?);
            thread::spawn(move || io::copy(&mut from, &mut to));
            io::copy(&mut client, &mut onward)
        };
        thread::spawn(move || {
            for client in listener.incoming() {
                let relay = relay.clone();
                thread::spawn(move || relay(client));
            }
        });
        Self { address, target }
    }
}

type Stream = BufReader<TcpStream>;

fn take(client: &mut Stream, count: usize) -> io::Result<Vec<u8>> {
    let mut bytes = vec![0; count];
    client.read_exact(&mut bytes).map(|()| bytes)
}

/// Reads a field that starts with its length.
fn take_counted(client: &mut Stream) -> io::Result<String> {
    let length = take(client, 1)?[0];
    Ok(String::from_utf8_lossy(&take(client, length.into())?).into())
}

fn address(bytes: &[u8]) -> String {
    Ipv4Addr::new(bytes[0], bytes[1], bytes[2], bytes[3]).to_string()
}

fn socks4_handshake(client: &mut Stream) -> io::Result<String> {
    let request = take(client, 7)?;
    client.skip_until(0)?;
    let mut host = address(&request[3..]).into_bytes();
    if request[3..6] == [0; 3] {
        host.clear();
        client.read_until(0, &mut host)?;
        host.pop();
    }
    client.get_mut().write_all(&[0, 90, 0, 0, 0, 0, 0, 0])?;
    let port = u16::from_be_bytes([request[1], request[2]]);
    Ok(format!("{}:{port}", String::from_utf8_lossy(&host)))
}

/// A client that offers a password must give `sesame!`.
fn socks5_handshake(client: &mut Stream) -> io::Result<String> {
    let has_password = take_counted(client)?.contains('\x02');
    client.get_mut().write_all(&[5, if has_password { 2 } else { 0 }])?;
    if has_password {
        take(client, 1)?;
        let (_user, password) = (take_counted(client)?, take_counted(client)?);
        client.get_mut().write_all(&[1, u8::from(password != "sesame!")])?;
    }
    let host = match take(client, 4)?[3] {
        1 => address(&take(client, 4)?),
        _ => take_counted(client)?,
    };
    let port = take(client, 2)?;
    client.get_mut().write_all(&[5, 0, 0, 1, 0, 0, 0, 0, 0, 0])?;
    Ok(format!("{host}:{}", u16::from_be_bytes([port[0], port[1]])))
}

/// Gives the target of an HTTP `CONNECT`, followed by its credentials if it has any.
fn connect_handshake(client: &mut Stream) -> io::Result<String> {
    let lines = client.by_ref().lines().map_while(Result::ok);
    let head: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
    client.get_mut().write_all(b"HTTP/1.1 200 OK\r\n\r\n")?;
    let credentials = head.iter().find_map(|line| line.strip_prefix("Proxy-Authorization: Basic"));
    Ok(head[0].split(' ').nth(1).unwrap().to_owned() + credentials.unwrap_or_default())
}

/// Runs `gpir info` on the server under this host name, with only these proxy variables.
fn info_with(server: &Mock, host: &str, variables: &[(&str, &str)]) -> Output {
    run_with(&Sandbox::new(), &format!("info {}", server.url.replace("127.0.0.1", host)), variables)
}

fn run_with(sandbox: &Sandbox, args: &str, variables: &[(&str, &str)]) -> Output {
    let mut command = sandbox.command(args);
    for name in ["ALL_PROXY", "HTTPS_PROXY", "HTTP_PROXY", "NO_PROXY"] {
        command.env_remove(name).env_remove(name.to_lowercase());
    }
    command.envs(variables.iter().copied()).output().unwrap()
}

fn server() -> Mock {
    let info = info(&layout("line", 10));
    Mock::new(move |_| http(200, &info))
}

#[test]
fn every_kind_of_socks_carries_the_request_and_only_some_resolve_the_name_here() {
    let server = server();
    let port = server.url.rsplit(':').next().unwrap();
    for (variable, start, host) in [
        ("ALL_PROXY", "socks5h://", "127.1"),
        ("all_proxy", "SOCKS5H://ann:sesame%21@", "127.1"),
        ("HTTPS_PROXY", "socks5://", "127.0.0.1"),
        ("https_proxy", "socks://", "127.0.0.1"),
        ("HTTP_PROXY", "socks4a://", "127.1"),
        ("http_proxy", "socks4://", "127.0.0.1"),
    ] {
        let socks = MockProxy::to(&server);
        let proxy = format!("{start}{}", socks.address);
        let output = info_with(&server, "127.1", &[("ALL_PROXY", ""), (variable, &proxy)]);
        assert!(output.status.success(), "{proxy}: {output:?}");
        assert_eq!(socks.target.try_recv().unwrap(), format!("{host}:{port}"), "{proxy}");
        assert_eq!(server.routes(), "info");
    }
}

#[test]
fn a_proxy_that_cannot_be_used_is_an_error_and_never_a_direct_connection() {
    let server = server();
    let (socks, fallback) = (MockProxy::to(&server), MockProxy::to(&server));
    let (at, unusable) = (socks.address, "ALL_PROXY names no proxy that can be used");
    for (proxy, message) in [
        (format!("socks6://ann:secret@{at}"), unusable),
        (format!("socks5h://{at} "), unusable),
        (format!("socks5h://ann:secret@{at}"), "through the proxy in ALL_PROXY: password"),
    ] {
        let other = format!("socks5h://{}", fallback.address);
        let output = info_with(&server, "127.1", &[("ALL_PROXY", &proxy), ("HTTP_PROXY", &other)]);
        let note = String::from_utf8(output.stderr).unwrap();
        assert_eq!(output.status.code(), Some(2), "{proxy}");
        assert!(note.contains(message) && !note.contains("secret"), "{proxy}: {note}");
    }
    assert_eq!(server.routes(), "");
}

#[test]
fn loopback_and_the_hosts_in_no_proxy_are_reached_directly() {
    let server = server();
    let socks = MockProxy::to(&server);
    let proxy = format!("socks5h://{}", socks.address);
    for (host, exempt) in [("127.0.0.1", ""), ("127.1", "127.1")] {
        let output = info_with(&server, host, &[("ALL_PROXY", &proxy), ("NO_PROXY", exempt)]);
        assert!(output.status.success(), "{output:?}");
    }
    assert!(socks.target.try_recv().is_err());
}

#[test]
fn each_client_of_a_benchmark_goes_through_the_proxy() {
    let (sandbox, server) = (Sandbox::new(), Honest::offering("line", 10, Mode::Stateless).serve());
    sandbox.build("db", "line", 10);
    let (socks, url) = (MockProxy::to(&server), server.url.replace("127.0.0.1", "127.1"));
    let args = format!("bench --url {url} --db db --clients 2 --rate 20 --seconds 0.2");
    let output =
        run_with(&sandbox, &args, &[("ALL_PROXY", &format!("socks5h://{}", socks.address))]);
    assert!(String::from_utf8_lossy(&output.stdout).contains("4 verified"), "{output:?}");
    let connections: HashSet<_> = server.take().iter().map(|seen| seen.client_port).collect();
    assert_eq!(connections.len(), socks.target.try_iter().count());
}

/// A proxy comes from the environment, so this test runs itself again, as the client, for each one.
#[cfg(feature = "async")]
#[tokio::test]
async fn the_async_client_takes_every_kind_of_proxy() {
    use std::env;
    if let Ok(url) = env::var("GPIR_TEST_URL") {
        gpir::AsyncRemote::connect(&url, &Default::default()).await.unwrap();
        return;
    }
    let server = server();
    let port = server.url.rsplit(':').next().unwrap();
    for (start, target) in [
        ("socks5h://ann:sesame%21@", format!("127.1:{port}")),
        ("socks5://", format!("127.0.0.1:{port}")),
        ("socks4a://", format!("127.1:{port}")),
        ("socks4://", format!("127.0.0.1:{port}")),
        ("http://a:b@", format!("127.1:{port} YTpi")),
    ] {
        let proxy = MockProxy::to(&server);
        let output = std::process::Command::new(env::current_exe().unwrap())
            .arg("the_async_client_takes_every_kind_of_proxy")
            .env("GPIR_TEST_URL", format!("http://127.1:{port}"))
            .env("ALL_PROXY", format!("{start}{}", proxy.address))
            .envs([("NO_PROXY", ""), ("no_proxy", "")])
            .output()
            .unwrap();
        assert!(output.status.success(), "{start}: {output:?}");
        assert_eq!(proxy.target.try_recv().unwrap(), target, "{start}");
        assert_eq!(server.routes(), "info");
    }
}
