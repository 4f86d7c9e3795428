//! The routes that reload the server, and run commands on it.

use std::sync::Arc;

use futures::StreamExt;
use futures::stream::BoxStream;
use porthole_feed::api::control_server::Control;
use porthole_feed::api::{ReloadRequest, ReloadResponse, RunRequest, RunResponse, run_response};
use prost::Message;
use tonic::{Request, Response, Status};

use crate::gate::caller;
use crate::server::Server;
use crate::worker::{DENIED, Piece, Task, Workers};

pub struct ControlRoutes(pub Arc<Server>);

#[tonic::async_trait]
impl Control for ControlRoutes {
    type RunStream = BoxStream<'static, Result<RunResponse, Status>>;

    async fn reload(
        &self,
        request: Request<ReloadRequest>,
    ) -> Result<Response<ReloadResponse>, Status> {
        let (server, token) = (self.0.clone(), caller(&request));
        let summary = crate::blocking(move || server.reload(token.terms.holder)).await?;
        Ok(Response::new(ReloadResponse { summary }))
    }

    async fn run(&self, request: Request<RunRequest>) -> Result<Response<Self::RunStream>, Status> {
        let (server, token) = (self.0.clone(), caller(&request));
        let pieces =
            Workers::start(server.clone(), token, Task::Command, request.get_ref().encode_to_vec());
        let response = move |piece| {
            let piece = match piece? {
                Piece::Stdout(bytes) => run_response::Piece::Stdout(bytes),
                Piece::Stderr(bytes) => run_response::Piece::Stderr(bytes),
                Piece::Exit(DENIED) => {
                    server.gauges.refusals.get_or_create(&[("cause", "role")]).inc();
                    return Err(Status::permission_denied("this token may not run that command"));
                }
                Piece::Exit(code) => run_response::Piece::ExitCode(code.into()),
            };
            Ok(RunResponse { piece: Some(piece) })
        };
        Ok(Response::new(pieces.map(response).boxed()))
    }
}
