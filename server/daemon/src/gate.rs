//! Every request passes here before any of its body is read. A path that no table names is refused.

use std::sync::Arc;

use axum::extract::{Request, State};
use axum::http::StatusCode;
use axum::http::header::{AUTHORIZATION, CONTENT_TYPE, WWW_AUTHENTICATE};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use tonic::{Code, Status};

use crate::access::{self, Token};
use crate::otlp;
use crate::server::Server;

/// JDBC and ODBC drivers send a token as a password.
pub fn secret_in(header: &str) -> Option<String> {
    let (scheme, value) = header.trim().split_once(' ')?;
    if scheme.eq_ignore_ascii_case("basic") {
        let pair = data_encoding::BASE64_NOPAD
            .decode(value.trim().trim_end_matches('=').as_bytes())
            .ok()?;
        return Some(str::from_utf8(&pair).ok()?.split_once(':')?.1.to_owned());
    }
    scheme.eq_ignore_ascii_case("bearer").then(|| value.trim().to_owned())
}

fn admit(server: &Server, request: &Request) -> Result<Token, Status> {
    let secret = request.headers().get(AUTHORIZATION).and_then(|it| secret_in(it.to_str().ok()?));
    let missing = || {
        Status::unauthenticated(
            "send the header `authorization: Bearer TOKEN`; `porthole token create` makes one",
        )
    };
    let token = server.tokens.identify(&secret.ok_or_else(missing)?)?;
    let verdict = token
        .may_call(request.uri().path())
        .ok_or_else(|| Status::unimplemented("there is no such route"))?;
    verdict.map(|()| token).map_err(Status::permission_denied)
}

pub async fn guard(
    State(server): State<Arc<Server>>,
    mut request: Request,
    next: Next,
) -> Response {
    if access::is_open(request.uri().path()) {
        return next.run(request).await;
    }
    let refusal = match admit(&server, &request) {
        Ok(token) => {
            request.extensions_mut().insert(token);
            return next.run(request).await;
        }
        Err(refusal) => refusal,
    };
    let (status, cause) = match refusal.code() {
        Code::Unauthenticated => (StatusCode::UNAUTHORIZED, "token"),
        Code::PermissionDenied => (StatusCode::FORBIDDEN, "role"),
        Code::Unimplemented => (StatusCode::NOT_FOUND, "route"),
        _ => (StatusCode::INTERNAL_SERVER_ERROR, "error"),
    };
    server.gauges.refusals.get_or_create(&[("cause", cause)]).inc();
    match request
        .headers()
        .get(CONTENT_TYPE)
        .is_some_and(|it| it.as_bytes().starts_with(b"application/grpc"))
    {
        true => refusal.into_http(),
        false if request.uri().path() == otlp::HTTP_PATH => {
            ([(WWW_AUTHENTICATE, "Bearer")], otlp::refusal(request.headers(), status, &refusal))
                .into_response()
        }
        false => (status, [(WWW_AUTHENTICATE, "Bearer")], format!("{}\n", refusal.message()))
            .into_response(),
    }
}

pub fn caller<T>(request: &tonic::Request<T>) -> Token {
    request.extensions().get::<Token>().expect("the gate has let it in").clone()
}
