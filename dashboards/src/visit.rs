//! One request, and the record as its caller may see it.

use std::str::FromStr;

use maud::{Markup, html};
use porthole_query::{Engine, literal};
use porthole_replay::Recorded;
use porthole_schema::SessionId;
use porthole_store::{Session, Store};

use crate::{Caller, Console, Log, Problem, Request, Result, RuleCard};

pub struct Visit<'a> {
    pub console: &'a Console,
    pub request: &'a Request,
    pub store: Store,
    pub engine: Engine,
    pub log: Log<'a>,
}

/// For `in`, which cannot take none.
pub fn listed<'a>(texts: impl IntoIterator<Item = &'a str>) -> String {
    Vec::from_iter(texts.into_iter().chain([""]).map(literal)).join(", ")
}

/// Nanoseconds since 1970, in SQL.
pub fn instant(ts: i64) -> String {
    format!("arrow_cast({ts}, 'Timestamp(Nanosecond, Some(\"UTC\"))')")
}

impl Visit<'_> {
    pub fn caller(&self) -> &Caller {
        &self.request.caller
    }

    pub fn field(&self, name: &str) -> Option<&str> {
        self.request.fields.get(name)
    }

    pub fn parsed<T: FromStr>(&self, name: &str) -> Result<Option<T>> {
        let wrong = |text| Problem::Mistake(format!("`{name}` in the address cannot be `{text}`"));
        self.field(name).map(|text| text.trim().parse().map_err(|_| wrong(text))).transpose()
    }

    /// The value of one of `choices`, of which the first is the default.
    pub fn choice<'a>(&self, name: &str, choices: &[(&'a str, &str)]) -> Result<&'a str> {
        let Some(given) = self.field(name) else { return Ok(choices[0].0) };
        let known = choices.iter().map(|it| it.0).find(|it| *it == given);
        known
            .ok_or_else(|| Problem::Mistake(format!("`{name}` in the address cannot be `{given}`")))
    }

    /// This page, with one field changed.
    pub fn here_with(&self, name: &str, value: impl ToString) -> String {
        self.request.fields.with(name, value).on(&self.request.path)
    }

    /// For a page that shows what a command would.
    pub fn require(&self, command: &str) -> Result<()> {
        let why = || format!("this shows what `{command}` does, which your token may not run");
        self.caller().may(command).then_some(()).ok_or_else(|| Problem::Denied(why()))
    }

    /// What every form that changes something has.
    pub fn form_fields(&self) -> Markup {
        html! {
            input type="hidden" name="csrf" value=(self.caller().csrf);
            input type="hidden" name="back" value=(self.request.fields.on(&self.request.path));
        }
    }

    pub fn rule(&self, id: &str) -> Option<&RuleCard> {
        self.console.rules.iter().find(|it| it.id == id)
    }

    /// An engine that is quick for these sessions. A query must still name them.
    pub fn among(&self, sessions: &[&str]) -> Result<Engine> {
        Ok(Engine::of(self.engine.snapshot().among(sessions)?)?)
    }

    pub fn recorded(&self, id: &str) -> Result<Recorded> {
        Ok(Recorded::open(&self.among(&[id])?, id.into())?)
    }

    /// The `count` newest sessions that are kept and `wanted`, the newest first.
    pub fn newest(
        &self,
        count: usize,
        wanted: impl Fn(&Session) -> bool,
    ) -> Result<Vec<(&SessionId, &Session)>> {
        let all = self.engine.snapshot().sessions()?.iter();
        let mut all = Vec::from_iter(all.filter(|it| !it.1.is_erased() && wanted(it.1)));
        let age = |it: &(_, &Session)| std::cmp::Reverse(it.1.number);
        if count < all.len() {
            all.select_nth_unstable_by_key(count, age);
            all.truncate(count);
        }
        all.sort_unstable_by_key(age);
        Ok(all)
    }

    /// The session from whose start on the store has had `count` sessions, if it had any before.
    pub fn start_of_last(&self, count: usize) -> Result<Option<&Session>> {
        let newest = self.newest(count + 1, |_| true)?;
        Ok((newest.len() > count).then(|| newest[count - 1].1))
    }
}
