//! Clients' keys, named by their hash: checked once, then kept in host memory and on disk.

mod disk;

use super::metrics::{CacheMetrics, Metrics};
use super::refusal::Refusal;
use super::{ServiceOptions, lock};
use crate::protocol::wire::{self, Id, Kind, Reader};
use crate::rlwe::mask::Seed;
use crate::{Preset, Result, backend};
use disk::Disk;
use lru::LruCache;
use std::sync::{Arc, Mutex};
use std::time::Duration;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::task::spawn_blocking;

/// Keys that may be in memory and outside the cache: on their way in, or evicted while a query
/// waits with them.
const SPARE_KEYS: usize = 256;
/// How long a request waits for one of those places.
const ROOM_WAIT: Duration = Duration::from_secs(5);

/// The right to hold one keys message in memory.
pub type Room = OwnedSemaphorePermit;

/// A keys message that has passed every check.
pub struct Keys {
    pub id: Id,
    pub preset: Preset,
    seed: Seed,
    message: Vec<u8>,
    _room: Room,
}

impl Keys {
    pub fn check(message: Vec<u8>, preset: Preset, room: Room) -> Result<Self> {
        let seed = wire::Keys::read(&message, preset)?.seed;
        Ok(Self { id: wire::id(&message), preset: preset.keys(), seed, message, _room: room })
    }

    pub fn wire(&self) -> wire::Keys<'_> {
        let header = self.message.len() - wire::Keys::body_bytes(self.preset);
        wire::Keys { seed: self.seed, body: &self.message[header..] }
    }
}

pub struct KeyStore {
    host: Mutex<LruCache<Id, Arc<Keys>>>,
    capacity: usize,
    room: Arc<Semaphore>,
    disk: Option<Disk>,
    metrics: CacheMetrics,
}

impl KeyStore {
    pub fn new(options: &ServiceOptions, metrics: &Metrics) -> Result<Self> {
        let capacity = options.host_keys.unwrap_or_else(default_capacity);
        let open = |folder| Disk::open(folder, options.disk_keys, metrics);
        Ok(Self {
            host: Mutex::new(LruCache::unbounded()),
            capacity,
            room: Arc::new(Semaphore::new(capacity + SPARE_KEYS)),
            disk: options.key_dir.as_deref().map(open).transpose()?,
            metrics: metrics.cache(&[("cache", "host")]),
        })
    }

    pub fn capacity(&self) -> usize {
        self.capacity
    }

    /// Taken before a message is read, which bounds the memory of all keys together.
    pub async fn room(&self) -> Result<Room, Refusal> {
        let room = tokio::time::timeout(ROOM_WAIT, self.room.clone().acquire_owned()).await;
        room.ok().and_then(Result::ok).ok_or(Refusal::Busy("too many keys are on their way in"))
    }

    pub async fn add(
        self: Arc<Self>,
        message: Vec<u8>,
        preset: Preset,
        room: Room,
    ) -> Result<Id, Refusal> {
        let add = move || {
            let keys = self.keep(Keys::check(message, preset, room).map_err(Refusal::malformed)?);
            if let Some(disk) = &self.disk {
                disk.write(&keys.id, &keys.message);
            }
            Ok(keys.id)
        };
        spawn_blocking(add).await.map_err(|_| Refusal::FAULT)?
    }

    pub async fn get(self: Arc<Self>, id: Id) -> Result<Arc<Keys>, Refusal> {
        let held = lock(&self.host).get(&id).cloned();
        self.metrics.count(held.is_some());
        let Some(disk) = &self.disk else {
            return held.ok_or(Refusal::UnknownKeys);
        };
        if let Some(keys) = held {
            disk.mark_used(&id);
            return Ok(keys);
        }
        let room = self.room().await?;
        let read = move || {
            let check = |message: Vec<u8>| {
                let (_, preset) = Reader::open(Kind::Keys, &message).ok()?;
                Keys::check(message, preset, room).ok().filter(|keys| keys.id == id)
            };
            Some(self.keep(self.disk.as_ref()?.read(&id, check)?))
        };
        spawn_blocking(read).await.map_err(|_| Refusal::FAULT)?.ok_or(Refusal::UnknownKeys)
    }

    fn keep(&self, keys: Keys) -> Arc<Keys> {
        let mut host = lock(&self.host);
        let keys = host.get_or_insert(keys.id, || Arc::new(keys)).clone();
        let evicted = (host.len() > self.capacity).then(|| host.pop_lru());
        self.metrics.set_entries(host.len());
        // Freeing megabytes is slow, and every query needs the lock.
        drop((host, evicted));
        keys
    }
}

fn longest_message() -> usize {
    Preset::ALL.into_iter().map(wire::Keys::message_bytes).fold(0, usize::max)
}

fn default_capacity() -> usize {
    let bytes = backend::host_bytes_free().map_or(1 << 30, |free| free / 3);
    (bytes / longest_message() as u64).clamp(16, 16_384) as usize
}
