//! Connections, traffic, lookups and HTTP.

use std::net::IpAddr;

use serde_json::{Value, json};

use super::{Class, Mapped, OTHER, Row};

const NETWORK: Class = Class(4001, "Network Activity");
const HTTP: Class = Class(4002, "HTTP Activity");
const DNS: Class = Class(4003, "DNS Activity");

/// In the order of their activities' ids.
const METHODS: [&str; 9] =
    ["Connect", "Delete", "Get", "Head", "Options", "Post", "Put", "Trace", "Patch"];
const REFUSED: &str = "111";

/// What is no address or port, as an imported log may have, stays unmapped.
fn endpoint(row: &mut Row, [ip, port]: [&str; 2], rest: Value) -> Value {
    let mut endpoint = rest;
    if row.text(ip).len() <= 40 && row.text(ip).parse::<IpAddr>().is_ok() {
        endpoint["ip"] = row.take(ip);
    }
    let is_port = row.own.get(port).and_then(Value::as_u64).is_some_and(|it| it <= u16::MAX.into());
    if crate::json::prune(&mut endpoint) && is_port {
        endpoint["port"] = row.take(port);
    }
    endpoint
}

fn sandbox(row: &Row) -> Value {
    json!({ "uid": row.event["session_id"] })
}

fn flow(row: &mut Row) -> Value {
    let id = row.take("flow_id");
    if id.is_null() { id } else { json!({ "uid": id, "direction_id": 0 }) }
}

fn action_id(row: &mut Row) -> u32 {
    if row.take("verdict") == "denied" { 2 } else { 1 }
}

pub fn connection(row: &mut Row) -> Mapped {
    let (own, peer) =
        (sandbox(row), json!({ "hostname": row.take("domain"), "name": row.take("socket_path") }));
    let (local, remote) = (
        endpoint(row, ["local_ip", "local_port"], own),
        endpoint(row, ["remote_ip", "remote_port"], peer),
    );
    let (is_inbound, action_id, (status_id, status_code)) =
        (row.take("direction") == "in", action_id(row), row.outcome());
    let (source, destination) = if is_inbound { (remote, local) } else { (local, remote) };
    let (id, name) = match (action_id, status_code.as_str()) {
        (2, _) | (_, Some(REFUSED)) => (5, "Refuse"),
        (_, Some(_)) => (4, "Fail"),
        _ => (1, "Open"),
    };
    let attributes = json!({
        "src_endpoint": source,
        "dst_endpoint": destination,
        "connection_info": {
            "uid": row.take("flow_id"),
            "direction_id": if is_inbound { 1 } else { 2 },
            "protocol_name": row.take("protocol"),
        },
        "action_id": action_id,
        "status_id": status_id,
        "status_code": status_code,
        "status_detail": row.take("reason"),
    });
    NETWORK.with(id, name, attributes)
}

pub fn traffic(row: &mut Row) -> Mapped {
    let (id, name) = if row.take("closed") == true { (2, "Close") } else { (6, "Traffic") };
    let traffic = json!({ "bytes_out": row.take("bytes_out"), "bytes_in": row.take("bytes_in") });
    NETWORK.with(
        id,
        name,
        json!({ "src_endpoint": sandbox(row), "connection_info": flow(row), "traffic": traffic }),
    )
}

pub fn lookup(row: &mut Row) -> Mapped {
    let (outcome, answers) = (row.text("outcome"), row.take("answers"));
    let rcode_id = match outcome.as_str() {
        "answered" | "truncated" => Some(0),
        "failed" => Some(2),
        "no_such_name" => Some(3),
        "denied" => Some(5),
        _ => None,
    };
    let attributes = json!({
        "src_endpoint": sandbox(row),
        "connection_info": flow(row),
        "query": { "hostname": row.take("name"), "type": row.take("type") },
        "answers": Vec::from_iter(answers.as_array().into_iter().flatten().map(|it| json!({ "rdata": it }))),
        "rcode_id": rcode_id,
        "action_id": action_id(row),
        "status_id": if outcome == "answered" { 1 } else { 2 },
        "status_code": row.take("outcome"),
        "status_detail": row.take("reason"),
    });
    if rcode_id.is_some() {
        DNS.with(6, "Traffic", attributes)
    } else {
        DNS.with(1, "Query", attributes)
    }
}

/// The heads of a request and of its response are an event each. They share the flow and `unmapped.exchange`.
pub fn http(row: &mut Row) -> Option<Mapped> {
    let (method, scheme) =
        (row.text("method"), if row.text("stream") == "tls" { "https" } else { "http" });
    let known = (1..).zip(METHODS).find(|it| it.1.to_uppercase() == method);
    let (activity, mut attributes) = match row.text("part").as_str() {
        "request" => {
            let (path, host) = (row.text("path"), row.text("host"));
            let (bare, query) =
                path.split_once('?').map_or((&*path, None), |(bare, query)| (bare, Some(query)));
            let name = host
                .rsplit_once(':')
                .filter(|it| it.1.parse::<u16>().is_ok())
                .map_or(&*host, |it| it.0);
            let whole = (!host.is_empty() && path.starts_with('/'))
                .then(|| format!("{scheme}://{host}{path}"));
            let name = Some(name).filter(|it| !it.is_empty());
            let url = json!({ "scheme": scheme, "hostname": name, "path": bare, "query_string": query, "url_string": whole });
            row.take("path");
            let request = json!({ "http_method": known.map(|_| row.take("method")), "url": url });
            (
                known.unwrap_or((OTHER, &method)),
                json!({ "http_request": request, "dst_endpoint": { "hostname": name } }),
            )
        }
        "response" if row.own.contains_key("status") => {
            ((OTHER, "Response"), json!({ "http_response": { "code": row.take("status") } }))
        }
        _ => return None,
    };
    attributes["connection_info"] = flow(row);
    Some(HTTP.with(activity.0, activity.1, attributes))
}
