//! What is around every page.

use maud::{DOCTYPE, Markup, html};
use porthole_schema::text::{printable, shorten};

use super::values::{block, text};
use crate::{Caller, Problem, Request};

const MENU: [(&str, &str); 7] = [
    ("/", "Overview"),
    ("/incidents", "Incidents"),
    ("/sessions", "Sessions"),
    ("/hunt", "Hunt"),
    ("/rules", "Rules"),
    ("/baselines", "Baselines"),
    ("/audit", "Audit"),
];

pub struct Page {
    /// It may be recorded text.
    title: String,
    heading: Option<Markup>,
    body: Markup,
}

impl Page {
    pub fn new(title: &str, body: Markup) -> Self {
        Self { title: title.to_owned(), heading: None, body }
    }

    /// In place of its title alone.
    pub fn headed(self, heading: Markup) -> Self {
        Self { heading: Some(heading), ..self }
    }

    pub fn around(self, request: &Request) -> String {
        self.whole(Some(&request.caller), &request.path, request.notice.as_deref())
    }

    fn whole(self, caller: Option<&Caller>, path: &str, notice: Option<&str>) -> String {
        html! {
            (DOCTYPE)
            html lang="en" {
                head {
                    meta charset="utf-8";
                    meta name="viewport" content="width=device-width, initial-scale=1";
                    title { (printable(&shorten(&self.title, 80))) " · Porthole" }
                    link rel="icon" href="/assets/icon.svg";
                    @for sheet in ["base", "pages", "session"] { link rel="stylesheet" href={ "/assets/" (sheet) ".css" }; }
                    script src="/assets/theme.js" {}
                    script type="module" src="/assets/main.js" {}
                }
                body {
                    @if let Some(caller) = caller { (bar(caller, path)) }
                    main #main.narrow[caller.is_none()] {
                        @if let Some(notice) = notice { div.notice role="status" { (block(notice.trim_end())) } }
                        div #heading.heading { @match self.heading { Some(heading) => (heading), None => h1 { (text(&self.title)) } } }
                        div #content { (self.body) }
                        p #trouble role="alert" {}
                    }
                }
            }
        }
        .0
    }
}

fn bar(caller: &Caller, path: &str) -> Markup {
    let section = path.split('/').nth(1).map(|it| if it == "search" { "hunt" } else { it });
    let limits = caller.view.labels.iter().map(|(key, value)| format!("{key}={value}"));
    let limits = limits.chain(caller.view.metadata_only.then(|| "metadata only".to_owned()));
    let terms = Vec::from_iter([caller.role.clone()].into_iter().chain(limits)).join(", ");
    html! {
        header.bar {
            a.skip href="#main" { "Skip to the content" }
            a.brand href="/" { img src="/assets/icon.svg" alt="" width="22" height="22"; "Porthole" }
            nav aria-label="Sections" {
                @for (url, name) in MENU.into_iter().filter(|it| it.0 != "/baselines" || caller.may("baseline show")) { a href=(url) aria-current=[(Some(&url[1..]) == section).then_some("page")] { (name) } }
            }
            form role="search" action="/search" {
                input type="search" name="q" data-key="/" aria-label="Search all sessions" placeholder="Search all sessions   /";
            }
            button #zone.quiet type="button" title="Switch between UTC and local time" { "UTC" }
            button #theme.quiet type="button" aria-label="Switch between light and dark" { "◐" }
            span.who { (text(&caller.name)) small { (text(&terms)) } }
            @if !caller.csrf.is_empty() {
                form method="post" action="/sign-out" { input type="hidden" name="csrf" value=(caller.csrf); button.quiet { "Sign out" } }
            }
        }
    }
}

pub fn problem_page(caller: Option<&Caller>, problem: &Problem) -> String {
    let (title, advice) = match problem {
        Problem::Mistake(_) => ("That did not work", "Go back, correct it, and try again."),
        Problem::Denied(_) => ("Not allowed", "If you need it, ask whoever runs this server."),
        Problem::Missing(_) => (
            "Not found",
            "Check the address. A token that is limited to labels sees only their sessions.",
        ),
        Problem::Failed(_) => (
            "Something failed",
            "Try again. If it keeps failing, show this to whoever runs the server.",
        ),
    };
    let body = html! { div.problem { (block(problem.to_string().trim_end())) p { (advice) } } };
    Page::new(title, body).whole(caller, "", None)
}

/// `next` is where it leads.
pub fn sign_in_page(next: &str, refusal: Option<&str>) -> String {
    let body = html! {
        form.panel.sign-in method="post" action="/sign-in" {
            @if let Some(why) = refusal { p.refusal role="alert" { "Not signed in: " (text(why)) "." } }
            input type="hidden" name="next" value=(next);
            label { span { "Token" } input type="password" name="token" required autofocus autocomplete="current-password" placeholder="pht_…"; }
            button.primary { "Sign in" }
            p.muted { "No token yet? On the server, run" br; code { "porthole token create --role analyst" } }
        }
    };
    let heading = html! { img src="/assets/icon.svg" alt="" width="36" height="36"; h1 { "Sign in to Porthole" } };
    Page::new("Sign in", body).headed(heading).whole(None, "", None)
}
