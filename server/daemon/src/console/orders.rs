//! Runs the command that a form stands for, as `--server` would.

use std::sync::Arc;

use axum::body::Body;
use axum::http::header::CONTENT_TYPE;
use axum::response::{IntoResponse, Response};
use futures::{StreamExt, stream};
use porthole_console::{Fields, Order, Problem};
use porthole_feed::api::RunRequest;
use prost::Message;
use tonic::Status;

use super::sign_in::Visitor;
use super::{attachment, redirect};
use crate::server::Server;
use crate::worker::{DENIED, Piece, Task, Workers};

const WRONG_USAGE: u8 = 2;
const SAID_BYTES: usize = 64 << 10;

pub async fn carry_out(
    server: &Arc<Server>,
    visitor: &Visitor,
    name: &str,
    form: &Fields,
) -> Result<Response, Problem> {
    let Order { arguments, download } = Order::of(name, form)?;
    let request = RunRequest {
        arguments: arguments.into_iter().map(Into::into).collect(),
        ..RunRequest::default()
    };
    let mut pieces = Workers::start(
        server.clone(),
        visitor.token.clone(),
        Task::Command,
        request.encode_to_vec(),
    );
    let mut said = Vec::new();
    let code = loop {
        let piece =
            pieces.next().await.unwrap_or_else(|| Err(Status::internal("the server is stopping")));
        match (piece.map_err(|why| Problem::Failed(why.message().to_owned()))?, &download) {
            (first @ Piece::Stdout(_), Some(name)) => {
                // A failure breaks the connection, so that no browser keeps half a file.
                let bytes =
                    stream::iter([Ok(first)]).chain(pieces).filter_map(async |piece| match piece {
                        Ok(Piece::Stdout(bytes)) => Some(Ok(bytes)),
                        Ok(Piece::Stderr(_) | Piece::Exit(0)) => None,
                        Ok(Piece::Exit(_)) => Some(Err(Status::internal("the command failed"))),
                        Err(why) => Some(Err(why)),
                    });
                return Ok((
                    attachment(name),
                    [(CONTENT_TYPE, "application/octet-stream")],
                    Body::from_stream(bytes),
                )
                    .into_response());
            }
            (Piece::Stdout(bytes) | Piece::Stderr(bytes), _) => {
                said.extend(bytes.iter().take(SAID_BYTES.saturating_sub(said.len())))
            }
            (Piece::Exit(code), _) => break code,
        }
    };
    let said = String::from_utf8_lossy(&said);
    let said =
        Vec::from_iter(said.lines().map(|it| it.trim_start_matches("porthole: "))).join("\n");
    match code {
        0 if server.sign_ins.leave_notice(visitor, &said) => Ok(redirect(form.get("back"))),
        0 => Ok(format!("{said}\n").into_response()),
        DENIED => Err(Problem::Denied(said)),
        WRONG_USAGE => Err(Problem::Mistake(said)),
        _ => Err(Problem::Failed(said)),
    }
}
