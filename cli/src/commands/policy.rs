//! `porthole policy`, `freeze`, `thaw`, `kill`, `approve` and `refuse`.

use std::io::{Write, stdout};

use anyhow::Result;
use clap::{Args, Subcommand};
use porthole_policy::Policy;
use porthole_runtime::Response;

use crate::places::Places;
use crate::{say, values};

#[derive(Subcommand)]
pub enum PolicyCommand {
    /// Print the policy that some sessions needed
    Suggest {
        /// Each an id, the start of one, a name, or `last`
        #[arg(required = true, value_name = "SESSION")]
        sessions: Vec<String>,
    },
    /// Name a policy file's first mistake, or print the policy as it is understood
    Check {
        /// The policy
        #[arg(value_name = "FILE", value_parser = values::policy)]
        policy: Box<Policy>,
    },
}

#[derive(Args)]
pub struct ResponseArguments {
    /// An id, the start of one, a name, or `last`
    session: String,
    /// Why, for the record
    #[arg(long, value_name = "TEXT", value_parser = values::words)]
    reason: Option<String>,
}

#[derive(Args)]
pub struct AnswerArguments {
    #[command(flatten)]
    response: ResponseArguments,
    /// Its `question_id` in `questions` [default: the only one that waits]
    question: Option<u64>,
}

pub fn answer(places: &Places, is_allowed: bool, arguments: &AnswerArguments) -> Result<()> {
    let AnswerArguments { response: ResponseArguments { session, reason }, question } = arguments;
    let session = running(places, session)?;
    let (id, tool) = porthole_runtime::answer_question(
        &places.keeper(),
        &session,
        *question,
        is_allowed,
        reason.as_deref(),
    )?;
    say(&format!(
        "question {id}, a call of `{tool:.200}`, is {}",
        if is_allowed { "approved" } else { "refused" }
    ));
    Ok(())
}

pub fn policy(places: &Places, command: PolicyCommand) -> Result<()> {
    let text = match command {
        PolicyCommand::Check { policy } => policy.to_toml(),
        PolicyCommand::Suggest { sessions } => {
            let engine = places.engine()?;
            let sessions =
                sessions.iter().map(|it| engine.find_session(it)).collect::<Result<Vec<_>, _>>()?;
            porthole_replay::suggest_policy(&engine, &sessions)?
        }
    };
    Ok(write!(stdout(), "{}", porthole_schema::text::printable_lines(&text))?)
}

pub fn respond(places: &Places, response: Response, arguments: &ResponseArguments) -> Result<()> {
    let session = running(places, &arguments.session)?;
    say(
        &match (response.give(&places.keeper(), &session, arguments.reason.as_deref())?, response) {
            (true, _) => format!("session {session} is {}", response.participle()),
            (false, Response::Thaw) => format!("session {session} was not frozen"),
            (false, _) => format!("session {session} was {} already", response.participle()),
        },
    );
    Ok(())
}

/// An outage must not keep anybody from stopping a session on this host.
fn running(places: &Places, session: &str) -> Result<porthole_schema::SessionId> {
    let engine = match places.engine() {
        Err(why) if places.store.remote().is_some() && places.store.exists()? => {
            say(&format!("{why}; looking only among this host's sessions"));
            porthole_query::Engine::open(&places.store.local())?
        }
        engine => engine?,
    };
    Ok(engine.find_session(session)?)
}
