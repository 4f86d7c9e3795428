//! Answers `porthole hook` and `porthole mcp` in the guest.

use std::io;
use std::sync::Arc;

use porthole_abi::wire::desk::{ASKED, HOOK, SERVER};
use porthole_protocols::hook::Claim;
use serde_json::Value;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::UnixStream;

use crate::body::Held;
use crate::calls::{self, Stage};
use crate::mcp;
use crate::refusal::Refusal;
use crate::scene::{Link, Scene};
use crate::screen::Screen;

/// With why it is not whole. `None` at the end.
async fn line(
    link: &Link,
    guest: &mut BufReader<UnixStream>,
) -> io::Result<Option<(Held, Result<(), Refusal>)>> {
    std::future::poll_fn(|context| link.shared.notices.poll_room(context)).await;
    let (mut line, mut whole) = (Held::new(&link.shared.held), Ok(()));
    loop {
        let ready = guest.fill_buf().await?;
        let (end, length) = (memchr::memchr(b'\n', ready), ready.len());
        whole = whole.and_then(|()| line.add(&ready[..end.unwrap_or(length)]));
        guest.consume(end.map_or(length, |it| it + 1));
        if end.is_some() || length == 0 {
            return Ok(end.map(|_| (line, whole)));
        }
    }
}

async fn of_hook(scene: &Scene, json: &[u8]) -> Result<(), Refusal> {
    let claim = Claim::parse(json)
        .map_err(|why| Refusal::malformed(format!("it cannot be decided on: {why}")))?;
    match claim.call.filter(|_| claim.result.is_none()) {
        Some(call) => calls::decide(scene, Stage::Hook, call).await,
        None => Ok(()),
    }
}

pub async fn serve(link: Arc<Link>, guest: UnixStream) -> io::Result<()> {
    let mut guest = BufReader::new(guest);
    let Some((who, _)) = line(&link, &mut guest).await? else { return Ok(()) };
    let who = format!("{:.256}", String::from_utf8_lossy(who.bytes()));
    let server = who.strip_prefix(SERVER).map(str::to_owned);
    let url = if server.is_some() { who } else { HOOK.to_owned() };
    let scene = Scene { link: link.clone(), is_tls: false, url, servers: Vec::from_iter(server) };
    let mut screen = Screen::new(&scene, "").filter(|_| !scene.servers.is_empty());
    while let Some((line, whole)) = line(&link, &mut guest).await? {
        let (way, message) = line.bytes().split_first().unwrap_or((&ASKED, &[]));
        let denial = match (&mut screen, whole) {
            (Some(screen), Ok(())) if *way != ASKED => {
                let _ = screen.answer(message).await;
                continue;
            }
            _ if *way != ASKED => continue,
            (Some(screen), whole) => {
                let screened = async {
                    whole?;
                    screen.request(message, true).await
                }
                .await;
                screened
                    .unwrap_or_else(|it| Some(mcp::error(&Value::Null, &scene.refuse(it))))
                    .map(|it| it.to_string())
            }
            (None, whole) => async {
                whole?;
                of_hook(&scene, message).await
            }
            .await
            .err()
            .map(|it| scene.refuse(it).why),
        };
        guest
            .write_all(format!("{}\n", denial.unwrap_or_default().replace('\n', " ")).as_bytes())
            .await?;
    }
    Ok(())
}
