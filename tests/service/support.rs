//! A folder of databases, a server that runs in it, and bare HTTP calls.

use gpir::{Client, Database, Format, Layout, Lookup};
use serde_json::Value;
use std::io::{self, BufRead, BufReader, PipeReader, Read, Write};
use std::net::TcpStream;
use std::ops::Range;
use std::path::PathBuf;
use std::process::{Child, ChildStdout, Command, Stdio};
use std::time::{Duration, Instant};
use std::{fs, thread};
use tempfile::TempDir;
use ureq::http::{HeaderMap, Request};
use ureq::tls::TlsConfig;

/// Only a test that has already failed waits this long.
const PATIENCE: Duration = Duration::from_secs(120);
pub const QUERY_KEY_ID: Range<usize> = 40..72;

#[track_caller]
pub fn eventually(mut holds: impl FnMut() -> bool) {
    let start = Instant::now();
    while !holds() {
        assert!(start.elapsed() < PATIENCE, "it never happened");
        thread::sleep(Duration::from_millis(10));
    }
}

/// A pipe that holds these few bytes, for a server to read as `/dev/stdin`.
pub fn pipe_of(bytes: impl AsRef<[u8]>) -> PipeReader {
    let (reader, mut writer) = io::pipe().unwrap();
    writer.write_all(bytes.as_ref()).unwrap();
    reader
}

pub fn key_id(client: &Client) -> String {
    blake3::hash(client.keys()).to_string()
}

pub fn lookups(client: &Client, indices: Range<u64>) -> (Vec<Lookup>, Vec<u8>) {
    let lookups: Vec<_> = indices.map(|index| client.lookup(index).unwrap()).collect();
    let body = lookups.iter().flat_map(Lookup::query).copied().collect();
    (lookups, body)
}

pub fn decode(client: &mut Client, lookups: &[Lookup], replies: &[u8]) -> Vec<String> {
    let replies = replies.chunks(replies.len() / lookups.len());
    let decode =
        |(lookup, reply)| String::from_utf8(client.decode(lookup, reply).unwrap()).unwrap();
    lookups.iter().zip(replies).map(decode).collect()
}

pub struct Folder(TempDir);

impl Folder {
    /// A new folder that holds a database `db`, whose lines are "old 0" to "old 99".
    pub fn new() -> Self {
        let folder = Self(tempfile::tempdir().unwrap());
        folder.build("db", "old", 100);
        folder
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn build(&self, name: &str, word: &str, lines: usize) {
        let input: String = (0..lines).map(|i| format!("{word} {i}\n")).collect();
        Database::build(input.as_bytes(), Format::Lines, self.path(name)).unwrap();
    }

    /// Writes a file by renaming a new one over it, so that no server sees a part of it.
    pub fn write(&self, name: &str, bytes: impl AsRef<[u8]>) {
        fs::write(self.path("partial"), bytes).unwrap();
        fs::rename(self.path("partial"), self.path(name)).unwrap();
    }

    /// The command `gpir serve`. Unless `args` name a preset it takes `compact`, which loads fastest.
    pub fn command(&self, args: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_gpir"));
        command.arg("serve").args(args.split_whitespace()).current_dir(self.0.path());
        for default in [["--listen", "127.0.0.1:0"], ["--backend", "cpu"], ["--preset", "compact"]]
        {
            if !args.contains(default[0]) {
                command.args(default);
            }
        }
        command.env("XDG_CONFIG_HOME", self.path("config")).env_remove("GPIR_TOKEN");
        command
    }

    pub fn serve(&self, args: &str) -> Served {
        self.spawn(&mut self.command(args))
    }

    pub fn spawn(&self, command: &mut Command) -> Served {
        let (file, log) = tempfile::NamedTempFile::new_in(&self.0).unwrap().keep().unwrap();
        let mut child = command.stdout(Stdio::piped()).stderr(file).spawn().unwrap();
        let stdout = BufReader::new(child.stdout.take().unwrap());
        let mut served = Served { child, stdout, log, url: String::new() };
        let mut line = String::new();
        served.stdout.read_line(&mut line).unwrap();
        let url = line.strip_prefix("listening on ");
        served.url = url.unwrap_or_else(|| panic!("{}", served.log())).trim_end().into();
        served
    }

    #[track_caller]
    pub fn refuses(&self, args: &str, message: &str) {
        let log = self.path("refusal");
        let mut command = self.command(args);
        command.stdout(Stdio::piped()).stderr(fs::File::create(&log).unwrap());
        let mut child = command.spawn().unwrap();
        let stdout = BufReader::new(child.stdout.take().unwrap());
        let mut served = Served { child, stdout, log, url: String::new() };
        assert_eq!(served.stdout.fill_buf().unwrap(), b"", "{args} was accepted");
        assert_eq!(served.exit_code(), Some(2));
        assert!(served.log().contains(message), "{:?} lacks {message:?}", served.log());
    }
}

pub struct Served {
    child: Child,
    stdout: BufReader<ChildStdout>,
    log: PathBuf,
    pub url: String,
}

impl Served {
    pub fn log(&self) -> String {
        fs::read_to_string(&self.log).unwrap()
    }

    pub fn signal(&self, name: &str) {
        let kill = format!("kill -{name} {}", self.child.id());
        assert!(Command::new("sh").args(["-c", &kill]).status().unwrap().success());
    }

    /// Sends SIGHUP, and waits for one more log line with `outcome`.
    pub fn reload(&self, outcome: &str) {
        let before = self.log().matches(outcome).count();
        self.signal("HUP");
        eventually(|| self.log().matches(outcome).count() > before);
    }

    /// Waits for the server to exit, which it must do without more output.
    pub fn exit_code(&mut self) -> Option<i32> {
        eventually(|| self.child.try_wait().unwrap().is_some());
        assert_eq!(self.stdout.fill_buf().unwrap(), b"");
        self.child.wait().unwrap().code()
    }

    pub fn try_call(
        &self,
        tls: TlsConfig,
        path: &str,
        headers: &[(&str, &str)],
        body: Option<&[u8]>,
    ) -> Result<Answer, ureq::Error> {
        let config = ureq::Agent::config_builder().http_status_as_error(false).proxy(None);
        let agent = config.tls_config(tls).timeout_global(Some(PATIENCE)).build().new_agent();
        let request = Request::builder().uri(format!("{}{path}", self.url));
        let request = headers.iter().fold(request, |request, &(k, v)| request.header(k, v));
        let response = match body {
            Some(body) => agent.run(request.method("POST").body(body).unwrap()),
            None => agent.run(request.body(()).unwrap()),
        };
        let (parts, mut body) = response?.into_parts();
        Ok(Answer {
            status: parts.status.into(),
            headers: parts.headers,
            body: body.read_to_vec()?,
        })
    }

    pub fn call(&self, path: &str, headers: &[(&str, &str)], body: Option<&[u8]>) -> Answer {
        self.try_call(TlsConfig::default(), path, headers, body).unwrap()
    }

    pub fn get(&self, path: &str) -> Answer {
        self.call(path, &[], None)
    }

    pub fn post(&self, path: &str, body: &[u8]) -> Answer {
        self.call(path, &[], Some(body))
    }

    pub fn layout(&self, prefix: &str) -> Layout {
        let info = self.get(&format!("{prefix}/v1/info")).json();
        Layout::from_bytes(&hex::decode(info["layout"].as_str().unwrap()).unwrap()).unwrap()
    }

    /// A new client, whose evaluation keys are uploaded.
    pub fn join(&self, prefix: &str) -> Client {
        let client = Client::new(&self.layout(prefix)).unwrap();
        self.post(&format!("{prefix}/v1/keys"), client.keys()).ok();
        client
    }

    pub fn ask(&self, client: &Client) -> Answer {
        self.post("/v1/query", client.lookup(0).unwrap().query())
    }

    #[track_caller]
    pub fn fetch(&self, prefix: &str, client: &mut Client, indices: Range<u64>) -> Vec<String> {
        let (lookups, body) = lookups(client, indices);
        decode(client, &lookups, &self.post(&format!("{prefix}/v1/query"), &body).ok())
    }

    /// The value of the series whose name and labels are `gpir_{series}`.
    #[track_caller]
    pub fn metric(&self, series: &str) -> f64 {
        let (text, start) = (self.get("/metrics").text(), format!("gpir_{series} "));
        let value = text.lines().find_map(|line| line.strip_prefix(&start));
        value.unwrap_or_else(|| panic!("no {series} in {text}")).parse().unwrap()
    }

    pub fn queued(&self) -> f64 {
        self.metric(r#"queue_length{database="db"}"#)
    }

    pub fn connect(&self) -> TcpStream {
        let stream = TcpStream::connect(self.url.split_once("//").unwrap().1).unwrap();
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        stream
    }

    /// Sends a request with this header and these bytes, and does not wait.
    pub fn begin(&self, path: &str, header: &str, body: &[u8]) -> TcpStream {
        let head =
            format!("POST {path} HTTP/1.1\r\nHost: x\r\nConnection: close\r\n{header}\r\n\r\n");
        let mut stream = self.connect();
        stream.write_all(&[head.as_bytes(), body].concat()).unwrap();
        stream
    }

    pub fn begin_query(&self, body: &[u8]) -> TcpStream {
        self.begin("/v1/query", &format!("Content-Length: {}", body.len()), body)
    }
}

impl Drop for Served {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

pub struct Answer {
    pub status: u16,
    headers: HeaderMap,
    pub body: Vec<u8>,
}

impl Answer {
    /// Reads the response to a request from [`Served::begin`].
    pub fn read(stream: TcpStream) -> Self {
        let mut stream = BufReader::new(stream);
        let mut lines = stream.by_ref().lines().map(Result::unwrap);
        let status = lines.next().unwrap().split(' ').nth(1).unwrap().parse().unwrap();
        let header = |line: String| {
            line.split_once(": ").map(|(k, v)| (k.parse().unwrap(), v.parse().unwrap()))
        };
        let mut answer = Self { status, headers: lines.map_while(header).collect(), body: vec![] };
        answer.body = vec![0; answer.header("content-length").parse().unwrap()];
        stream.read_exact(&mut answer.body).unwrap();
        answer
    }

    pub fn header(&self, name: &str) -> &str {
        self.headers.get(name).map_or("", |value| value.to_str().unwrap())
    }

    pub fn text(&self) -> String {
        String::from_utf8_lossy(&self.body).into()
    }

    #[track_caller]
    pub fn ok(self) -> Vec<u8> {
        assert_eq!(self.status, 200, "{}", self.text());
        assert_eq!(self.header("content-length"), self.body.len().to_string());
        self.body
    }

    #[track_caller]
    pub fn json(self) -> Value {
        assert_eq!(self.header("content-type"), "application/json", "{}", self.text());
        serde_json::from_slice(&self.ok()).unwrap()
    }

    /// Asserts that this is an error of the documented form, whose one line contains `cause`.
    #[track_caller]
    pub fn refused(&self, status: u16, code: &str, cause: &str) {
        let text = self.text();
        assert_eq!((self.status, self.header("gpir-error")), (status, code), "{text}");
        assert!(self.header("content-type").starts_with("text/plain"));
        assert!(text.contains(cause) && text.lines().count() == 1, "{text:?} lacks {cause:?}");
        let waits = self.header("retry-after").parse().is_ok_and(|seconds: u32| seconds > 0);
        assert_eq!(waits, matches!(status, 429 | 503));
    }
}
