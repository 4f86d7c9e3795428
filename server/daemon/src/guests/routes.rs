//! The routes that add, remove and list guests.

use std::sync::Arc;

use porthole_feed::api::guests_server;
use porthole_feed::api::{Guest, GuestStatus, ListRequest, ListResponse, RemoveRequest};
use tonic::{Request, Response, Status};

use super::{Entry, Key, State, start};
use crate::access::Token;
use crate::blocking;
use crate::gate::caller;
use crate::server::Server;

pub struct GuestRoutes(pub Arc<Server>);

fn is_seen(token: &Token, entry: &Entry) -> bool {
    token
        .terms
        .view
        .admits(entry.guest.labels.iter().map(|(key, value)| (key.as_str(), value.as_str())))
}

async fn until(entry: &Entry, holds: impl Fn(&State) -> bool) -> State {
    entry.state.subscribe().wait_for(holds).await.expect("the entry has the sender").clone()
}

/// It goes on even if its caller hangs up.
async fn to_the_end(
    work: impl Future<Output = Result<GuestStatus, Status>> + Send + 'static,
) -> Result<Response<GuestStatus>, Status> {
    tokio::spawn(work).await.map_err(|why| Status::internal(why.to_string()))?.map(Response::new)
}

#[tonic::async_trait]
impl guests_server::Guests for GuestRoutes {
    async fn add(&self, request: Request<Guest>) -> Result<Response<GuestStatus>, Status> {
        let (server, terms, mut guest) =
            (self.0.clone(), caller(&request).terms, request.into_inner());
        for (key, value) in terms.view.labels {
            if *guest.labels.entry(key.clone()).or_insert(value.clone()) != value {
                return Err(Status::permission_denied(format!(
                    "this token is limited to the label {key}={value}"
                )));
            }
        }
        if guest.owner.is_empty() {
            guest.owner = terms.holder;
        }
        to_the_end(async move {
            let entry = start(&server, Key::Added(guest.name.clone()), guest, None)?;
            if let State::Failed { why, is_usage } =
                until(&entry, |it| *it != State::Starting).await
            {
                server.guests.forget(&entry);
                return Err(if is_usage {
                    Status::invalid_argument(why)
                } else {
                    Status::internal(why)
                });
            }
            blocking(move || {
                let (file, bytes) = (
                    server.guests.file_of(&entry.guest.name),
                    serde_json::to_vec(&entry.guest).expect("it is plain data"),
                );
                crate::save(&file, &bytes).inspect_err(|_| entry.leash.release())?;
                // It may have ended meanwhile.
                if !server.guests.lock().contains_key(&entry.key) {
                    let _ = std::fs::remove_file(file);
                }
                Ok::<_, crate::Error>(entry.status())
            })
            .await
        })
        .await
    }

    async fn remove(
        &self,
        request: Request<RemoveRequest>,
    ) -> Result<Response<GuestStatus>, Status> {
        let (server, token, name) = (self.0.clone(), caller(&request), request.into_inner().name);
        let entry =
            server.guests.lock().get(&Key::Added(name)).filter(|it| is_seen(&token, it)).cloned();
        let entry = entry.ok_or_else(|| Status::not_found("no guest of that name has been added, or it has ended; one of the folder goes with its socket"))?;
        to_the_end(async move {
            entry.leash.release();
            until(&entry, State::is_over).await;
            server.guests.forget(&entry);
            Ok(entry.status())
        })
        .await
    }

    async fn list(&self, request: Request<ListRequest>) -> Result<Response<ListResponse>, Status> {
        let (token, all) = (caller(&request), self.0.guests.lock());
        Ok(Response::new(ListResponse {
            guests: all.values().filter(|it| is_seen(&token, it)).map(|it| it.status()).collect(),
        }))
    }
}
