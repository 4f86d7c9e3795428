//! Why the gateway answers in a server's place, in a form that every client can read.

use std::fmt;

use hyper::header::CONTENT_TYPE;
use hyper::{Response, StatusCode};
use serde_json::json;

use crate::body::{self, Body};

#[derive(Clone, Debug)]
pub struct Refusal {
    pub status: StatusCode,
    pub why: String,
    /// Whether `rulings` has it already.
    pub has_row: bool,
}

impl Refusal {
    pub fn new(status: StatusCode, why: impl fmt::Display) -> Self {
        Self { status, why: why.to_string(), has_row: false }
    }

    pub fn malformed(why: impl fmt::Display) -> Self {
        Self::new(StatusCode::BAD_REQUEST, why)
    }

    pub fn denied(why: impl fmt::Display) -> Self {
        Self::new(StatusCode::FORBIDDEN, why)
    }

    pub fn of_server(why: impl fmt::Display) -> Self {
        Self::new(StatusCode::BAD_GATEWAY, why)
    }

    /// With all that led to it.
    pub fn caused_by(start: &str, error: &(dyn std::error::Error + 'static)) -> Self {
        let causes = Vec::from_iter(std::iter::successors(Some(error), |it| it.source()));
        let own = causes.iter().find_map(|it| it.downcast_ref::<Self>()).cloned();
        own.unwrap_or_else(|| Self::of_server(format!("{start}: {}", causes[causes.len() - 1])))
    }

    /// An error as the APIs of OpenAI, Anthropic and Google all have it.
    pub fn json(&self) -> String {
        let (message, code) = (format!("porthole: {}", self.why), self.status.as_u16());
        let (kind, status) = match self.status {
            StatusCode::FORBIDDEN => ("permission_error", "PERMISSION_DENIED"),
            StatusCode::BAD_GATEWAY => ("api_error", "UNAVAILABLE"),
            _ => ("invalid_request_error", "FAILED_PRECONDITION"),
        };
        let error = json!({ "type": kind, "code": code, "status": status, "message": message });
        json!({ "type": "error", "code": kind, "status": code, "message": message, "error": error })
            .to_string()
    }

    pub fn response(&self) -> Response<Body> {
        json_response(self.status, self.json())
    }
}

pub fn json_response(status: StatusCode, json: String) -> Response<Body> {
    let response = Response::builder().status(status).header(CONTENT_TYPE, "application/json");
    response.body(body::whole(json + "\n")).expect("it is well formed")
}

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.why.fmt(f)
    }
}

impl std::error::Error for Refusal {}
