//! The console's routes: who is calling, and whether their browser meant to. The pages are made in a worker.

mod orders;
mod origin;
mod sign_in;

use std::sync::Arc;

use axum::extract::{Request, State};
use axum::http::header::*;
use axum::http::request::Parts;
use axum::http::{HeaderValue, Method, StatusCode};
use axum::middleware::Next;
use axum::response::{Html, IntoResponse, Redirect, Response};
use porthole_console::{
    Caller, Fields, Health, POLICY, Problem, Reply, SECTIONS, Subscriber, asset, problem_page,
};

use crate::server::Server;
pub use sign_in::SignIns;
use sign_in::Visitor;

const OWN_SECTIONS: [&str; 4] = ["assets", "do", "sign-in", "sign-out"];
const FORM_BYTES: usize = 256 << 10;
const FORM_PATIENCE: std::time::Duration = std::time::Duration::from_secs(10);

/// It stands before the gate, which gets every path that is not the console's.
pub async fn intercept(
    State(server): State<Arc<Server>>,
    request: Request,
    next: Next,
) -> Response {
    let section = request.uri().path().split('/').nth(1).unwrap_or_default();
    if !SECTIONS.contains(&section) && !OWN_SECTIONS.contains(&section) {
        return next.run(request).await;
    }
    let mut response =
        answer(&server, request).await.unwrap_or_else(|problem| refusal(None, &problem));
    let headers = [
        (CONTENT_SECURITY_POLICY, POLICY),
        (X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (REFERRER_POLICY, "same-origin"),
        (X_DNS_PREFETCH_CONTROL, "off"),
        (HeaderName::from_static("cross-origin-opener-policy"), "same-origin"),
        (HeaderName::from_static("cross-origin-resource-policy"), "same-origin"),
        (CACHE_CONTROL, "no-store"),
    ];
    for (name, value) in headers {
        response.headers_mut().entry(name).or_insert(HeaderValue::from_static(value));
    }
    response
}

fn header<'a>(request: &'a Parts, name: &str) -> Option<&'a str> {
    request.headers.get(name).map(|it| it.to_str().unwrap_or_default())
}

fn page(status: u16, html: String) -> Response {
    (StatusCode::from_u16(status).expect("it is a status"), Html(html)).into_response()
}

fn refusal(caller: Option<&Caller>, problem: &Problem) -> Response {
    page(problem.status(), problem_page(caller, problem))
}

/// Anything but a path of this site's becomes its first page.
fn redirect(path: Option<&str>) -> Response {
    let is_own = |it: &&str| {
        it.starts_with('/')
            && !it.starts_with("//")
            && !it
                .split('?')
                .next()
                .unwrap_or_default()
                .to_ascii_lowercase()
                .replace("%2e", ".")
                .contains("/.")
            && it.bytes().all(|byte| byte.is_ascii_graphic() && byte != b'\\')
    };
    Redirect::to(path.filter(is_own).unwrap_or("/")).into_response()
}

fn attachment(name: &str) -> [(HeaderName, String); 1] {
    [(CONTENT_DISPOSITION, format!("attachment; filename=\"{name}\""))]
}

/// A browser asks each time whether it has changed, which it does with the binary.
fn file(request: &Parts, name: &str) -> Result<Response, Problem> {
    let (kind, text) =
        asset(name).ok_or_else(|| Problem::Missing("there is no such file".into()))?;
    let tag = format!("\"{:.16}\"", blake3::hash(text.as_bytes()).to_hex().as_str());
    let headers = [(CONTENT_TYPE, kind), (ETAG, &tag), (CACHE_CONTROL, "no-cache")];
    Ok(match header(request, "if-none-match") == Some(&tag) {
        true => (StatusCode::NOT_MODIFIED, headers).into_response(),
        false => (headers, text).into_response(),
    })
}

async fn answer(server: &Arc<Server>, request: Request) -> Result<Response, Problem> {
    let (request, body) = request.into_parts();
    let (path, is_post) = (request.uri.path(), request.method == Method::POST);
    if !is_post && request.method != Method::GET && request.method != Method::HEAD {
        return Ok((StatusCode::METHOD_NOT_ALLOWED, [(ALLOW, "GET, HEAD, POST")]).into_response());
    }
    if let Some(name) = path.strip_prefix("/assets/") {
        return file(&request, name);
    }
    let refused = |cause| {
        move |_: &Problem| _ = server.gauges.refusals.get_or_create(&[("cause", cause)]).inc()
    };
    let site = origin::Site::of(&request, &server.settings()).inspect_err(refused("host"))?;
    let fields = match is_post {
        true => {
            site.check_form(&request).inspect_err(refused("origin"))?;
            let form =
                tokio::time::timeout(FORM_PATIENCE, axum::body::to_bytes(body, FORM_BYTES)).await;
            let too_much = || {
                Problem::Mistake(format!(
                    "a form can have {} KiB, and must come within {FORM_PATIENCE:?}",
                    FORM_BYTES >> 10
                ))
            };
            Fields::parse(&form.ok().and_then(Result::ok).ok_or_else(too_much)?)
        }
        false => Fields::parse(request.uri.query().unwrap_or_default().as_bytes()),
    };
    if path == "/sign-in" {
        return sign_in::answer(server, &site, is_post, &fields).await;
    }
    let visitor = match Visitor::of(server, &site, &request) {
        Ok(visitor) => visitor,
        Err(why) => return Ok(sign_in::turn_away(server, &request, &fields, why)),
    };
    if is_post {
        visitor.check_form(&fields).inspect_err(refused("origin"))?;
    }
    let answered = match (is_post, path.strip_prefix("/do/")) {
        (true, _) if path == "/sign-out" => Ok(sign_in::sign_out(server, &site, &visitor)),
        (true, Some(order)) => orders::carry_out(server, &visitor, order, &fields).await,
        _ => show(server, &visitor, &request, fields).await,
    };
    Ok(answered.unwrap_or_else(|problem| refusal(Some(&visitor.caller()), &problem)))
}

fn health(server: &Server) -> Result<Health, crate::Error> {
    let (meter, tokens) = (&server.commons.meter, server.tokens.all()?);
    let subscriber = |(id, commits_behind): (String, i64)| {
        let holder = tokens.iter().find(|it| it.id == id).map(|it| it.terms.holder.clone());
        Subscriber { name: holder.unwrap_or(id), commits_behind }
    };
    let position = server.tail.front()?.position;
    let targets = server
        .pushers
        .progress()
        .into_iter()
        .map(|(name, it)| Subscriber { name, commits_behind: it.commits_behind(position) });
    Ok(Health {
        lag_ms: meter.latest_lag_ms.get(),
        commits_unjudged: meter.unjudged.get(),
        waiting_for_disk: meter.waiting_for_disk.get(),
        subscribers: server
            .subscribers
            .backlogs(position)
            .into_iter()
            .map(subscriber)
            .chain(targets)
            .collect(),
    })
}

async fn show(
    server: &Arc<Server>,
    visitor: &Visitor,
    request: &Parts,
    fields: Fields,
) -> Result<Response, Problem> {
    let failed = |why: tonic::Status| Problem::Failed(why.message().to_owned());
    let (path, own) = (request.uri.path().to_owned(), server.clone());
    let has_health = path == "/" && visitor.token.terms.view.labels.is_empty();
    let folders = server.settings().rules.clone();
    let look = move || {
        Ok::<_, crate::Error>((
            has_health.then(|| health(&own)).transpose()?,
            crate::reload::filled(&folders),
        ))
    };
    let (health, rule_folders) = crate::blocking(look).await.map_err(failed)?;
    let is_from_elsewhere = origin::is_from_elsewhere(request) || fields.get("unrun").is_some();
    let request = porthole_console::Request {
        path,
        fields,
        is_post: request.method == Method::POST,
        is_from_elsewhere,
        caller: visitor.caller(),
        // What a script fetches has no place for it.
        notice: (header(request, "sec-fetch-dest") != Some("empty"))
            .then(|| server.sign_ins.take_notice(visitor))
            .flatten(),
        health,
        rules: None,
        rule_folders,
    };
    Ok(
        match crate::worker::render(server.clone(), visitor.token.clone(), request)
            .await
            .map_err(failed)?
        {
            Reply::Page { status, html } => page(status, html),
            Reply::Csv(text) => {
                (attachment("porthole-hunt.csv"), [(CONTENT_TYPE, "text/csv; charset=utf-8")], text)
                    .into_response()
            }
            Reply::Elsewhere(path) => redirect(Some(&path)),
        },
    )
}
