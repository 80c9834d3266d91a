//! Why a request gets no answer, and how HTTP says so. `docs/http.md` specifies it.

use crate::plural::counted;
use crate::protocol::mode::QueryKind;
use crate::{Error, Layout};
use axum::http::header::{CONNECTION, RETRY_AFTER, WWW_AUTHENTICATE};
use axum::http::{HeaderValue, StatusCode};
use axum::response::{IntoResponse, Response};
use std::borrow::Cow;
use std::time::Duration;

pub const ERROR_HEADER: &str = "gpir-error";

/// An error response. Its text goes to the client.
#[derive(Debug, PartialEq)]
pub enum Refusal {
    Malformed(String),
    Unauthorized,
    /// The route is the operator's, and the token is a customer's.
    Forbidden,
    /// The token has only `left` lookups of today's quota. It is not a 429, which clients retry.
    QuotaSpent {
        quota: u64,
        left: u64,
        asked: u64,
        /// The time until the next day's quota.
        renewal: Duration,
    },
    NotFound(Cow<'static, str>),
    WrongMethod,
    Timeout,
    /// The request was made for another layout. Holds the current layout's message.
    Stale(Vec<u8>),
    UnknownKeys,
    TooLarge(String),
    /// The database does not answer this kind of query.
    NotOffered(QueryKind),
    /// The address has used up its rate. Holds the time until it may ask again.
    RateLimited(Duration),
    /// The same for a named token.
    TokenRateLimited(Duration),
    Busy(&'static str),
}

impl Refusal {
    pub const FAULT: Self = Self::Busy("the server has failed");

    /// The refusal for an error from parsing a client's message.
    pub fn malformed(error: Error) -> Self {
        Self::Malformed(error.to_string())
    }

    /// The refusal for an error from checking a client's message against the current layout.
    pub fn of_message(error: Error, layout: &Layout) -> Self {
        match error {
            Error::StaleLayout => Self::Stale(layout.to_bytes()),
            error => Self::malformed(error),
        }
    }

    /// The HTTP status, and the code for the `Gpir-Error` header.
    fn status(&self) -> (StatusCode, &'static str) {
        match self {
            Self::Malformed(_) => (StatusCode::BAD_REQUEST, "malformed"),
            Self::Unauthorized => (StatusCode::UNAUTHORIZED, "unauthorized"),
            Self::Forbidden => (StatusCode::FORBIDDEN, "forbidden"),
            Self::QuotaSpent { .. } => (StatusCode::FORBIDDEN, "quota-spent"),
            Self::NotFound(_) => (StatusCode::NOT_FOUND, "not-found"),
            Self::WrongMethod => (StatusCode::METHOD_NOT_ALLOWED, "not-found"),
            Self::Timeout => (StatusCode::REQUEST_TIMEOUT, "timeout"),
            Self::Stale(_) => (StatusCode::CONFLICT, "stale"),
            Self::UnknownKeys => (StatusCode::PRECONDITION_FAILED, "unknown-keys"),
            Self::TooLarge(_) => (StatusCode::PAYLOAD_TOO_LARGE, "too-large"),
            Self::NotOffered(_) => (StatusCode::UNPROCESSABLE_ENTITY, "mode-not-offered"),
            Self::RateLimited(_) | Self::TokenRateLimited(_) => {
                (StatusCode::TOO_MANY_REQUESTS, "rate-limited")
            }
            Self::Busy(_) => (StatusCode::SERVICE_UNAVAILABLE, "busy"),
        }
    }
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        let (status, code) = self.status();
        let advice = match self {
            Self::Unauthorized => Some((WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"))),
            Self::Timeout => Some((CONNECTION, HeaderValue::from_static("close"))),
            Self::RateLimited(wait) | Self::TokenRateLimited(wait) => {
                Some((RETRY_AFTER, (wait.as_secs() + 1).into()))
            }
            Self::Busy(_) => Some((RETRY_AFTER, 1.into())),
            _ => None,
        };
        let line = |cause: &str| format!("{cause}\n").into_response();
        let mut response = match self {
            Self::Stale(layout) => layout.into_response(),
            Self::Malformed(cause) | Self::TooLarge(cause) => line(&cause),
            Self::NotFound(cause) => line(&cause),
            Self::Busy(cause) => line(cause),
            Self::Unauthorized => line("the bearer token is missing or wrong"),
            Self::Forbidden => {
                line("this route is for the server's operator, and not for this token")
            }
            Self::QuotaSpent { quota, left, asked, renewal } => {
                line(&quota_spent(quota, left, asked, renewal))
            }
            Self::WrongMethod => line("this route takes another method"),
            Self::Timeout => line("the request's body came too slowly"),
            Self::UnknownKeys => line(&Error::UnknownKeys.to_string()),
            Self::NotOffered(QueryKind::StoredKeys) => line(
                "this database takes no evaluation keys; use mode stateless, which gpir 0.1.0 lacks",
            ),
            Self::NotOffered(QueryKind::Stateless) => {
                line("this database answers no stateless queries; use mode stored-keys")
            }
            Self::RateLimited(_) => line("this address has sent too many requests"),
            Self::TokenRateLimited(_) => line("this token has made too many lookups a second"),
        };
        *response.status_mut() = status;
        response.headers_mut().insert(ERROR_HEADER, HeaderValue::from_static(code));
        response.headers_mut().extend(advice);
        response
    }
}

fn quota_spent(quota: u64, left: u64, asked: u64, renewal: Duration) -> String {
    let state = match left {
        0 => "is spent".into(),
        _ => format!("has {left} left, and this request needs {asked}, counting any dummies"),
    };
    let (quota, minutes) = (counted(quota, "lookup"), renewal.as_secs().div_ceil(60));
    format!(
        "this token's daily quota of {quota} {state}; it starts again at 00:00 UTC, in {} h {} min",
        minutes / 60,
        minutes % 60
    )
}
