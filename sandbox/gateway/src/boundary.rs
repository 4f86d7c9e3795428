//! Blocks what carries a secret or protected text.

use hyper::HeaderMap;
use hyper::http::request::Parts;
use porthole_ingest::Destination;
use porthole_policy::Blocked;

use crate::refusal::Refusal;
use crate::scene::Scene;

/// Gives the name of a protected file whose words some bytes have.
pub type FindProtected = Box<dyn Fn(&[u8]) -> Option<String> + Send + Sync>;

pub fn check_head(scene: &Scene, head: &Parts) -> Result<(), Refusal> {
    let target = head.uri.path_and_query().map_or("", |it| it.as_str());
    let spelled = Vec::from_iter(percent_encoding::percent_decode_str(&target.replace('+', " ")));
    [head.method.as_str().as_bytes(), scene.link.host.as_bytes(), target.as_bytes(), &spelled]
        .into_iter()
        .try_for_each(|part| check(scene, part, None))?;
    check_headers(scene, &head.headers)
}

pub fn check_headers(scene: &Scene, headers: &HeaderMap) -> Result<(), Refusal> {
    headers.iter().try_for_each(|(name, value)| {
        check(
            scene,
            &[name.as_str().as_bytes(), b": ", value.as_bytes()].concat(),
            Some(name.as_str()),
        )
    })
}

pub fn check(scene: &Scene, bytes: &[u8], header: Option<&str>) -> Result<(), Refusal> {
    let (link, settings) = (&scene.link, &scene.shared().settings);
    let objection = |blocked: &Blocked| match blocked {
        Blocked::Protected => (settings.protected)(bytes)
            .map(|file| format!("it carries protected text, from {file}")),
        Blocked::Secrets => {
            let (port, header) = (Some(link.port.into()), header.map(str::to_owned));
            let to =
                Destination { host: &link.host, port, header, is_http: true, is_gateways: true };
            settings.secrets.lock().objection(bytes, &to)
        }
    };
    let look = || settings.policy.gateway.block.iter().find_map(objection);
    // A long look must not hold up the other connections.
    let found = if bytes.len() > 64 << 10 { tokio::task::block_in_place(look) } else { look() };
    found.map_or(Ok(()), |why| Err(Refusal::denied(why)))
}
