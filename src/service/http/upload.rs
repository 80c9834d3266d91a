//! A request's body, read within limits of size and time.

use crate::service::refusal::Refusal;
use axum::body::{Body, Bytes, HttpBody};
use axum::http::HeaderMap;
use axum::http::header::EXPECT;
use http_body_util::BodyExt;
use std::time::Duration;
use tokio::time::{Instant, timeout_at};

/// More than any message of any layout. Nothing past it is read, even to be discarded.
const MOST_BYTES: usize = 8 << 20;
/// Each second beyond the time-out must be earned with this many bytes.
const LEAST_BYTES_PER_SECOND: f64 = 16_384.0;

pub struct Upload {
    /// Gone once it has ended, failed or been given up.
    body: Option<Body>,
    declared: Option<usize>,
    received: usize,
    timeout: Duration,
    /// When the first byte was asked for.
    start: Option<Instant>,
    /// The client sends nothing until it is asked.
    expects_continue: bool,
}

impl Upload {
    pub fn new(body: Body, headers: &HeaderMap, timeout: Duration) -> Self {
        let declared = body.size_hint().exact().map(|bytes| bytes.try_into().unwrap_or(usize::MAX));
        let expects_continue = headers.contains_key(EXPECT);
        Self { body: Some(body), declared, received: 0, timeout, start: None, expects_continue }
    }

    /// The length that `read` will give at most.
    pub fn length_within(&self, limit: usize) -> usize {
        self.declared.unwrap_or(usize::MAX).min(limit + 1)
    }

    /// The body, cut off one byte past `limit`.
    pub async fn read(&mut self, limit: usize) -> Result<Vec<u8>, Refusal> {
        let length = self.length_within(limit);
        let mut bytes = Vec::with_capacity(length);
        while bytes.len() <= limit {
            let Some(piece) = self.next().await? else { break };
            bytes.extend_from_slice(&piece[..piece.len().min(length - bytes.len())]);
        }
        Ok(bytes)
    }

    /// Closing a socket with unread data resets it, and the client may then never see its refusal.
    pub async fn discard(&mut self) {
        if self.start.is_some() || !self.expects_continue {
            while let Ok(Some(_)) = self.next().await {}
        }
    }

    async fn next(&mut self) -> Result<Option<Bytes>, Refusal> {
        let Some(mut body) = self.body.take() else { return Ok(None) };
        if self.declared.unwrap_or(self.received) > MOST_BYTES {
            return Err(Refusal::TooLarge("the body is longer than any message".into()));
        }
        let (now, earned) = (Instant::now(), self.received as f64 / LEAST_BYTES_PER_SECOND);
        let on_pace = *self.start.get_or_insert(now) + Duration::from_secs_f64(earned);
        let frame = timeout_at(now.min(on_pace) + self.timeout, body.frame()).await;
        let Some(frame) = frame.map_err(|_| Refusal::Timeout)? else { return Ok(None) };
        let frame = frame.map_err(|_| Refusal::Malformed("the body is cut short".into()))?;
        let piece = frame.into_data().unwrap_or_default();
        self.received += piece.len();
        self.body = Some(body);
        Ok(Some(piece))
    }
}
