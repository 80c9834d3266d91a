//! The conformance suite's runner for the Rust clients. README.md has its protocol.
//!
//! It runs `SharedRemote`, or with the argument `async`, `AsyncRemote`.

use gpir::{
    AsyncRemote, CancelToken, Error, Field, Key, Mode, RemoteOptions, Result, Row, SharedRemote,
};
use std::sync::LazyLock;
use std::time::Duration;
use std::{env, io, thread};
use tokio::runtime::Runtime;

static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| Runtime::new().unwrap());

enum Client {
    Blocking(SharedRemote),
    Async(AsyncRemote),
}

/// A key, as its word gives it.
struct OwnedKey {
    is_text: bool,
    bytes: Vec<u8>,
}

impl OwnedKey {
    fn parse(word: &&str) -> Self {
        Self { is_text: word.starts_with('t'), bytes: hex::decode(&word[1..]).unwrap() }
    }

    fn as_key(&self) -> Key<'_> {
        if self.is_text {
            Key::Text(str::from_utf8(&self.bytes).unwrap())
        } else {
            Key::Bytes(&self.bytes)
        }
    }
}

impl Client {
    fn connect(url: &str, options: &RemoteOptions) -> Result<Self> {
        if env::args().nth(1).is_some_and(|argument| argument == "async") {
            RUNTIME.block_on(AsyncRemote::connect(url, options)).map(Self::Async)
        } else {
            SharedRemote::connect(url, options).map(Self::Blocking)
        }
    }

    fn mode(&self) -> Mode {
        match self {
            Self::Blocking(remote) => remote.mode(),
            Self::Async(remote) => remote.mode(),
        }
    }

    fn get(&self, indices: &[u64]) -> Result<Vec<Vec<u8>>> {
        match self {
            Self::Blocking(remote) => remote.get_many(indices),
            Self::Async(remote) => RUNTIME.block_on(remote.get_many(indices)),
        }
    }

    fn lookup(&self, keys: &[Key]) -> Result<Vec<Vec<Row>>> {
        match self {
            Self::Blocking(remote) => remote.lookup_by(keys),
            Self::Async(remote) => RUNTIME.block_on(remote.lookup_by(keys)),
        }
    }

    fn parallel(&self, keys: &[Key]) -> Result<Vec<Vec<Row>>> {
        thread::scope(|scope| {
            let start = |&key| scope.spawn(move || Ok(self.lookup(&[key])?.remove(0)));
            let calls: Vec<_> = keys.iter().map(start).collect();
            calls.into_iter().map(|call| call.join().unwrap()).collect()
        })
    }

    fn lookup_and_cancel(&self, keys: &[Key], after: Duration) -> Result<Vec<Vec<Row>>> {
        match self {
            Self::Blocking(remote) => {
                let cancel = CancelToken::new();
                let remote = remote.with_cancel(&cancel);
                thread::spawn(move || {
                    thread::sleep(after);
                    cancel.cancel();
                });
                remote.lookup_by(keys)
            }
            Self::Async(remote) => RUNTIME
                .block_on(async { tokio::time::timeout(after, remote.lookup_by(keys)).await })
                .unwrap_or(Err(Error::Cancelled)),
        }
    }
}

fn milliseconds(word: &str) -> Duration {
    Duration::from_millis(word.parse().unwrap())
}

fn parse_options(words: &[&str]) -> Result<RemoteOptions> {
    let mut options = RemoteOptions::default();
    for word in words {
        match word.split_once('=').unwrap() {
            ("token", text) => options.token = Some(text.into()),
            ("mode", text) => options.mode = text.parse()?,
            ("oprf_public_key", text) => options.oprf_public_key = Some(text.parse()?),
            ("pad_to", text) => options.pad_to = text.parse().unwrap(),
            ("timeout_ms", text) => options.timeout = milliseconds(text),
            ("deadline_ms", text) => options.deadline = Some(milliseconds(text)),
            (name, _) => panic!("there is no option {name}"),
        }
    }
    Ok(options)
}

fn encode(field: Field) -> String {
    match field {
        Field::Text(text) => format!("t{}", hex::encode(text)),
        Field::Bytes(bytes) => format!("b{}", hex::encode(bytes)),
    }
}

fn encode_rows(rows: Vec<Row>) -> String {
    let encode_row = |row: &Row| {
        let fields = row.fields().map(|(name, field)| format!("{name}={};", encode(field)));
        format!("{{{}}}", String::from_iter(fields))
    };
    format!("[{}]", String::from_iter(rows.iter().map(encode_row)))
}

/// Gives the words of a command's answer.
fn perform(client: &mut Option<Client>, words: &[&str]) -> Result<Vec<String>> {
    if let ["connect", url, options @ ..] = words {
        *client = None;
        *client = Some(Client::connect(url, &parse_options(options)?)?);
        return Ok(Vec::new());
    }
    let client = client.as_ref().expect("no client is connected");
    let (cancel_after, key_words) = match words {
        ["mode"] => return Ok(vec![client.mode().to_string()]),
        ["get", indices @ ..] => {
            let records =
                client.get(&Vec::from_iter(indices.iter().map(|word| word.parse().unwrap())))?;
            return Ok(records.iter().map(|record| encode(Field::Bytes(record))).collect());
        }
        ["lookup" | "parallel", keys @ ..] => (None, keys),
        ["cancel", after, keys @ ..] => (Some(milliseconds(after)), keys),
        _ => panic!("there is no command {words:?}"),
    };
    let owned_keys = Vec::from_iter(key_words.iter().map(OwnedKey::parse));
    let keys = Vec::from_iter(owned_keys.iter().map(OwnedKey::as_key));
    let found = match cancel_after {
        Some(after) => client.lookup_and_cancel(&keys, after),
        None if words[0] == "parallel" => client.parallel(&keys),
        None => client.lookup(&keys),
    };
    Ok(found?.into_iter().map(encode_rows).collect())
}

fn main() {
    let mut client = None;
    for line in io::stdin().lines() {
        match perform(&mut client, &Vec::from_iter(line.unwrap().split(' '))) {
            Ok(words) => println!("{}", [vec!["ok".into()], words].concat().join(" ")),
            Err(error) => {
                println!("error {} {} {error}", error.kind(), error.status().unwrap_or(0))
            }
        }
    }
}
