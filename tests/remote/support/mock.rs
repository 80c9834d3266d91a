//! A server whose every byte a test chooses.

use super::database;
use gpir::{
    BackendKind, Client, Database, Error, Layout, Mode, Options, Preset, Profile, Request,
    Response, Server,
};
use std::collections::HashMap;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::thread;

/// A request as it arrived.
#[derive(Clone)]
pub struct Seen {
    pub path: String,
    pub headers: HashMap<String, String>,
    pub body: Vec<u8>,
    pub client_port: u16,
}

impl Seen {
    /// Whether the body starts with a stateless query, by the kind in its header.
    pub fn is_stateless_query(&self) -> bool {
        self.body.get(6) == Some(&5)
    }

    pub fn key_id(&self) -> Option<&str> {
        self.headers.get("gpir-key-id").map(String::as_str)
    }
}

pub struct Mock {
    pub url: String,
    address: SocketAddr,
    seen: Arc<Mutex<Vec<Seen>>>,
    stopped: Arc<AtomicBool>,
    closed: Arc<AtomicUsize>,
}

impl Mock {
    /// `answer` gives each whole response. An empty one hangs up.
    pub fn new(mut answer: impl FnMut(&Seen) -> Vec<u8> + Send + 'static) -> Self {
        Self::raw(move |seen, stream| match answer(seen) {
            nothing if nothing.is_empty() => Err(io::ErrorKind::Other.into()),
            response => stream.write_all(&response),
        })
    }

    /// `serve` writes to the socket itself. An error hangs up.
    pub fn raw(
        serve: impl FnMut(&Seen, &mut TcpStream) -> io::Result<()> + Send + 'static,
    ) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let address = listener.local_addr().unwrap();
        let url = format!("http://{address}");
        let (seen, stopped, closed) = Default::default();
        let mock = Self { url, address, seen, stopped, closed };
        let (serve, log) = (Arc::new(Mutex::new(serve)), mock.seen.clone());
        let (stopped, closed) = (mock.stopped.clone(), mock.closed.clone());
        thread::spawn(move || {
            for stream in listener.incoming().take_while(|_| !stopped.load(SeqCst)) {
                let (serve, log, closed) = (serve.clone(), log.clone(), closed.clone());
                thread::spawn(move || -> io::Result<()> {
                    let mut stream = BufReader::new(stream?);
                    loop {
                        let seen = read_request(&mut stream).inspect_err(|_| {
                            closed.fetch_add(1, SeqCst);
                        })?;
                        log.lock().unwrap().push(seen.clone());
                        serve.lock().unwrap()(&seen, stream.get_mut())?;
                    }
                });
            }
        });
        mock
    }

    /// The requests since the last call.
    pub fn take(&self) -> Vec<Seen> {
        std::mem::take(&mut self.seen.lock().unwrap())
    }

    /// How many connections the clients have closed.
    pub fn closed_connections(&self) -> usize {
        self.closed.load(SeqCst)
    }

    /// The routes of the requests since the last call, such as "info keys query".
    pub fn routes(&self) -> String {
        let route = |seen: &Seen| seen.path.rsplit('/').next().unwrap().to_owned();
        self.take().iter().map(route).collect::<Vec<_>>().join(" ")
    }
}

impl Drop for Mock {
    fn drop(&mut self) {
        self.stopped.store(true, SeqCst);
        // A last connection wakes the listener.
        drop(TcpStream::connect(self.address));
    }
}

fn read_request(stream: &mut BufReader<TcpStream>) -> io::Result<Seen> {
    let mut lines =
        stream.by_ref().lines().map_while(Result::ok).take_while(|line| !line.is_empty());
    let first = lines.next().ok_or(io::ErrorKind::UnexpectedEof)?;
    let header = |line: String| line.split_once(": ").map(|(k, v)| (k.to_lowercase(), v.into()));
    let headers: HashMap<String, String> = lines.filter_map(header).collect();
    let mut body = vec![0; headers.get("content-length").map_or(0, |n| n.parse().unwrap())];
    stream.read_exact(&mut body)?;
    let client_port = stream.get_ref().peer_addr()?.port();
    Ok(Seen { path: first.split(' ').nth(1).unwrap().into(), headers, body, client_port })
}

pub fn http(status: u16, body: impl AsRef<[u8]>) -> Vec<u8> {
    let body = body.as_ref();
    [format!("HTTP/1.1 {status} X\r\ncontent-length: {}\r\n\r\n", body.len()).as_bytes(), body]
        .concat()
}

/// The info as release 0.1.0 gives it, with no mode.
pub fn info(layout: &Layout) -> String {
    format!(r#"{{"layout":"{}"}}"#, hex::encode(layout.to_bytes()))
}

pub fn info_offering(layout: &Layout, mode: impl std::fmt::Display) -> String {
    info(layout).replacen('{', &format!(r#"{{"mode":"{mode}","#), 1)
}

/// The response that holds these stateless replies, with the end that they share once.
fn join_stateless(layout: &Layout, replies: &[Vec<u8>]) -> Vec<u8> {
    let client = Client::stateless(layout).unwrap();
    // A response to no queries would hold the shared end alone.
    let shared_bytes =
        Request::query(&client, &[]).response_limit - Request::keys(&client).response_limit;
    let own_bytes = replies[0].len() - shared_bytes;
    let own = replies.iter().map(|reply| &reply[..own_bytes]);
    own.chain([&replies[0][own_bytes..]]).collect::<Vec<_>>().concat()
}

/// Answers as a real server would, for a mock to pass on or to damage.
pub struct Honest(Server);

impl Honest {
    pub fn new(tag: &str, count: usize) -> Self {
        Self::with_preset(tag, count, Preset::Compact)
    }

    pub fn with_preset(tag: &str, count: usize, preset: Preset) -> Self {
        Self::of(&database(tag, count), preset)
    }

    /// A server with the preset `scan`, which can answer either kind of query.
    pub fn offering(tag: &str, count: usize, mode: Mode) -> Self {
        Self::load(&database(tag, count), Preset::Scan, mode)
    }

    pub fn of(database: &Database, preset: Preset) -> Self {
        Self::load(database, preset, Mode::Auto)
    }

    fn load(database: &Database, preset: Preset, mode: Mode) -> Self {
        let mut options = Options::default();
        options.mode = mode;
        options.backend = Some(BackendKind::Cpu);
        options.profile = Profile::built_in("a100");
        options.preset = Some(preset);
        options.max_batch = Some(8);
        Self(Server::load(database, &options).unwrap())
    }

    pub fn answer(&mut self, seen: &Seen) -> Vec<u8> {
        let layout = self.0.layout().clone();
        if seen.path.ends_with("/v1/info") {
            return http(200, info_offering(&layout, self.0.report().mode));
        }
        let outcome = if seen.path.ends_with("/v1/keys") {
            self.0.add_keys(&seen.body).map(|()| b"{}".to_vec())
        } else if seen.is_stateless_query() {
            // A query for another layout may have another size. Its start still names that layout.
            let query_bytes = layout.stateless_query_bytes().unwrap_or(seen.body.len());
            self.replies(&seen.body, query_bytes).map(|replies| join_stateless(&layout, &replies))
        } else {
            self.replies(&seen.body, layout.query_bytes()).map(|replies| replies.concat())
        };
        match outcome {
            Ok(body) => http(200, body),
            Err(declined @ Error::ModeNotOffered { .. }) => http(422, declined.to_string()),
            Err(Error::StaleLayout) => http(409, layout.to_bytes()),
            Err(Error::UnknownKeys) => http(412, "unknown keys"),
            Err(other) => http(400, other.to_string()),
        }
    }

    /// Answers a session's request, with no socket between them.
    pub fn respond(&mut self, request: &Request) -> Response {
        let (path, body) = (request.path.into(), request.body.clone().unwrap_or_default());
        let whole = self.answer(&Seen { path, body, headers: HashMap::new(), client_port: 0 });
        let status = String::from_utf8_lossy(&whole[9..12]).parse().unwrap();
        let body_start = whole.windows(4).position(|bytes| bytes == b"\r\n\r\n").unwrap() + 4;
        Response { status, body: whole[body_start..].to_vec(), ..Response::default() }
    }

    fn replies(&mut self, body: &[u8], query_bytes: usize) -> gpir::Result<Vec<Vec<u8>>> {
        let queries: Vec<_> = body.chunks(query_bytes).collect();
        self.0.answer(&queries)?.replies.into_iter().collect()
    }

    /// Answers with the response's last reply damaged, so that it fails its checksum.
    pub fn answer_damaged(&mut self, seen: &Seen) -> Vec<u8> {
        let mut response = self.answer(seen);
        if let Some(tail) = response.last_chunk_mut::<1000>() {
            tail.fill(0);
        }
        response
    }

    pub fn serve(mut self) -> Mock {
        Mock::new(move |seen| self.answer(seen))
    }
}
