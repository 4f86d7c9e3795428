//! A token is shown once, and a cookie then stands for it. The cookie is not the token, and opens no other route.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, Instant};

use axum::http::Method;
use axum::http::header::{COOKIE, SET_COOKIE, WWW_AUTHENTICATE};
use axum::http::request::Parts;
use axum::response::{IntoResponse, Response};
use cookie::{Cookie, SameSite};
use porthole_console::{Caller, Fields, Problem, sign_in_page};
use tonic::{Code, Status};

use super::origin::Site;
use super::{header, page, redirect};
use crate::access::Token;
use crate::server::Server;

const LASTS: Duration = Duration::from_secs(12 * 3600);
/// A token's oldest sign-in then ends.
const PER_TOKEN: usize = 64;

struct SignIn {
    token: Token,
    csrf: String,
    at: Instant,
    notice: Option<String>,
}

/// By the digest of the cookie. They end with the server.
#[derive(Default)]
pub struct SignIns(Mutex<HashMap<blake3::Hash, SignIn>>);

pub struct Visitor {
    pub token: Token,
    /// Its key and its `csrf`. `None` for a program that sends the token itself.
    sign_in: Option<(blake3::Hash, String)>,
}

impl SignIns {
    fn all(&self) -> MutexGuard<'_, HashMap<blake3::Hash, SignIn>> {
        self.0.lock().expect("no holder panics")
    }

    /// Gives the cookie's value.
    fn add(&self, token: Token) -> Result<String, Problem> {
        let mut bits = [[0; 32]; 2];
        getrandom::fill(bits.as_flattened_mut()).map_err(|why| Problem::Failed(why.to_string()))?;
        let ([secret, csrf], mut all) =
            (bits.map(|it| data_encoding::HEXLOWER.encode(&it)), self.all());
        let mut ages = Vec::from_iter(
            all.values().filter(|it| it.token.id == token.id).map(|it| std::cmp::Reverse(it.at)),
        );
        ages.sort();
        let too_old = ages.get(PER_TOKEN - 1).map(|it| it.0);
        all.retain(|_, it| {
            it.at.elapsed() < LASTS && (it.token.id != token.id || Some(it.at) > too_old)
        });
        all.insert(
            blake3::hash(secret.as_bytes()),
            SignIn { token, csrf, at: Instant::now(), notice: None },
        );
        Ok(secret)
    }

    /// For the visitor's next page. Says whether there will be one.
    pub fn leave_notice(&self, visitor: &Visitor, words: &str) -> bool {
        let mut all = self.all();
        visitor
            .sign_in
            .as_ref()
            .and_then(|it| all.get_mut(&it.0))
            .map(|it| it.notice = Some(words.to_owned()))
            .is_some()
    }

    pub fn take_notice(&self, visitor: &Visitor) -> Option<String> {
        self.all().get_mut(&visitor.sign_in.as_ref()?.0)?.notice.take()
    }
}

fn reader(server: &Server, secret: &str) -> Result<Token, Status> {
    let token = server.tokens.identify(secret.trim())?;
    token.may_use_console().map(|()| token).map_err(Status::permission_denied)
}

impl Visitor {
    /// The error is `None` if nobody has signed in.
    pub fn of(server: &Server, site: &Site, request: &Parts) -> Result<Self, Option<Status>> {
        let bearer = header(request, "authorization")
            .and_then(|it| it.split_once(' '))
            .filter(|it| it.0.eq_ignore_ascii_case("bearer"));
        if let Some((_, secret)) = bearer {
            return Ok(Self { token: reader(server, secret)?, sign_in: None });
        }
        let lines = request
            .headers
            .get_all(COOKIE)
            .into_iter()
            .map(|it| String::from_utf8_lossy(it.as_bytes()));
        let keys = lines
            .flat_map(Cookie::split_parse)
            .flatten()
            .filter(|it| it.name() == site.cookie_name())
            .map(|it| blake3::hash(it.value().as_bytes()));
        let (keys, all) = (Vec::from_iter(keys), server.sign_ins.all());
        let (key, found) = keys
            .into_iter()
            .find_map(|key| Some((key, all.get(&key).filter(|it| it.at.elapsed() < LASTS)?)))
            .ok_or(None)?;
        server.tokens.recheck(&found.token)?;
        Ok(Self { token: found.token.clone(), sign_in: Some((key, found.csrf.clone())) })
    }

    pub fn caller(&self) -> Caller {
        let terms = &self.token.terms;
        Caller {
            token_id: self.token.id.clone(),
            name: terms.holder.clone(),
            role: terms.role.name().to_owned(),
            view: terms.view.clone(),
            commands: self.token.commands().map(str::to_owned).collect(),
            csrf: self.sign_in.as_ref().map(|it| it.1.clone()).unwrap_or_default(),
        }
    }

    pub fn check_form(&self, form: &Fields) -> Result<(), Problem> {
        // Digests are compared in constant time.
        let is_own = |(_, csrf): &(_, String)| {
            blake3::hash(csrf.as_bytes())
                == blake3::hash(form.get("csrf").unwrap_or_default().as_bytes())
        };
        let why = "this form is not from a page of this sign-in, so nothing was done; load the page again";
        self.sign_in
            .as_ref()
            .is_none_or(is_own)
            .then_some(())
            .ok_or_else(|| Problem::Denied(why.into()))
    }
}

fn cookie(site: &Site, value: String) -> Cookie<'static> {
    // Under `Strict`, a link in a ticket would lead to the form each time.
    Cookie::build((site.cookie_name(), value))
        .path("/")
        .http_only(true)
        .same_site(SameSite::Lax)
        .secure(site.is_secure)
        .build()
}

fn refuse(server: &Server, next: &str, why: &Status) -> Response {
    let (status, cause) =
        if why.code() == Code::PermissionDenied { (403, "role") } else { (401, "token") };
    server.gauges.refusals.get_or_create(&[("cause", cause)]).inc();
    ([(WWW_AUTHENTICATE, "Bearer")], page(status, sign_in_page(next, Some(why.message()))))
        .into_response()
}

/// The form then leads back to where the caller was going.
pub fn turn_away(
    server: &Server,
    request: &Parts,
    fields: &Fields,
    why: Option<Status>,
) -> Response {
    let is_post = request.method == Method::POST;
    let next = if is_post {
        fields.get("back")
    } else {
        request.uri.path_and_query().map(|it| it.as_str())
    }
    .unwrap_or("/");
    match why
        .or(is_post
            .then(|| Status::unauthenticated("nothing was done, since your sign-in had ended")))
    {
        Some(why) => refuse(server, next, &why),
        None => redirect(Some(
            &Fields::default().with("next", if next == "/" { "" } else { next }).on("/sign-in"),
        )),
    }
}

pub async fn answer(
    server: &Arc<Server>,
    site: &Site,
    is_post: bool,
    fields: &Fields,
) -> Result<Response, Problem> {
    let next = fields.get("next").and_then(|it| it.split('#').next()).unwrap_or("/");
    if !is_post {
        return Ok(page(200, sign_in_page(next, None)));
    }
    let token = match reader(server, fields.get("token").unwrap_or_default()) {
        Ok(token) => token,
        Err(why) => return Ok(refuse(server, next, &why)),
    };
    // Any site can lead to this form, and the step from it would pass for the caller's own.
    let next =
        &format!("{next}{}", if porthole_console::runs_a_query(next) { "&unrun=1" } else { "" });
    let (own, logged) = (server.clone(), token.clone());
    let logging =
        crate::blocking(move || logged.log(&own.store, "sign_in", logged.terms.role.name()));
    logging.await.map_err(|why| Problem::Failed(why.message().to_owned()))?;
    Ok((
        [(SET_COOKIE, cookie(site, server.sign_ins.add(token)?).to_string())],
        redirect(Some(next)),
    )
        .into_response())
}

pub fn sign_out(server: &Server, site: &Site, visitor: &Visitor) -> Response {
    visitor.sign_in.iter().for_each(|it| drop(server.sign_ins.all().remove(&it.0)));
    let mut ended = cookie(site, String::new());
    ended.make_removal();
    ([(SET_COOKIE, ended.to_string())], redirect(Some("/sign-in"))).into_response()
}
