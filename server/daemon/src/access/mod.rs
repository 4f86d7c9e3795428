//! Who may do what. `docs/serving.md` has these tables, and a test holds the server to them.

mod tokens;

use std::fmt;
use std::str::FromStr;

use porthole_detect::{Place, Vault, masked};
use porthole_store::{Keeper, Store};
use serde::{Deserialize, Serialize};

use Reach::{Content, Everything, Seen, Sessions};
use Role::{Analyst, Auditor, Feed, Ingest};
pub use tokens::{Terms, Token, Tokens};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Role {
    Ingest,
    Feed,
    Analyst,
    Auditor,
    /// It may do whatever another may.
    Admin,
}

/// What a token must be able to see.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Reach {
    /// The answer is held to the token's limits.
    Seen,
    Content,
    /// All of them, whatever their labels.
    Sessions,
    Everything,
}

const READERS: &[Role] = &[Analyst, Auditor];

/// These say nothing of the record, and probes carry no token.
const OPEN_ROUTES: [&str; 5] = [
    "/healthz",
    "/readyz",
    "/grpc.health.v1.Health/",
    "/grpc.reflection.v1.ServerReflection/",
    "/grpc.reflection.v1alpha.ServerReflection/",
];

/// One that ends in a slash stands for each method of a service.
const ROUTES: &[(&str, &[Role], Reach)] = &[
    ("/porthole.v1.Feed/", &[Feed], Seen),
    ("/porthole.v1.Guests/List", &[Ingest, Analyst], Seen),
    ("/porthole.v1.Guests/Add", &[Ingest], Seen),
    ("/porthole.v1.Guests/Remove", &[Ingest], Seen),
    ("/porthole.v1.Control/Run", READERS, Seen),
    ("/porthole.v1.Control/Reload", &[], Everything),
    ("/arrow.flight.protocol.FlightService/", READERS, Seen),
    (crate::otlp::HTTP_PATH, &[Ingest], Seen),
    (crate::otlp::GRPC_PATH, &[Ingest], Seen),
    ("/metrics", &[Ingest, Feed, Analyst, Auditor], Sessions),
];

#[rustfmt::skip]
const COMMANDS: &[(&[&str], &[Role], Reach)] = &[
    (&["sessions", "findings", "incidents", "sightings", "leaks", "show", "policy suggest", "rules list", "rules show", "rules scan", "key show"], READERS, Seen),
    (&["export", "diff"], READERS, Content),
    (&["verify", "checkpoint", "retention", "hold list", "fleet list", "exception list", "baseline show", "baseline diff", "baseline score"], READERS, Sessions),
    (&["triage", "assign", "freeze", "thaw", "kill", "approve", "refuse"], &[Analyst], Seen),
    (&["exception add", "exception revoke", "baseline learn"], &[Analyst], Sessions),
    (&["hold add"], READERS, Seen),
    (&["hold release"], &[Auditor], Seen),
    (&["erase"], &[], Seen),
    (&["retention set", "retention --apply", "rules scan --commit", "compact", "fleet retire", "key rotate", "token create", "token list", "token revoke"], &[], Everything),
];

impl Role {
    pub const ALL: [Self; 5] = [Ingest, Feed, Analyst, Auditor, Self::Admin];

    pub fn name(self) -> &'static str {
        ["ingest", "feed", "analyst", "auditor", "admin"][self as usize]
    }
}

impl FromStr for Role {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        let known = Self::ALL.into_iter().find(|it| it.name() == name);
        known.ok_or_else(|| format!("expected one of {}", Self::ALL.map(Self::name).join(", ")))
    }
}

fn covers(route: &str, path: &str) -> bool {
    if route.ends_with('/') { path.starts_with(route) } else { path == route }
}

pub(crate) fn is_open(path: &str) -> bool {
    OPEN_ROUTES.iter().any(|route| covers(route, path))
}

/// Whether a server runs this command for anybody.
pub fn is_served(command: &str) -> bool {
    COMMANDS.iter().any(|it| it.0.contains(&command))
}

impl Token {
    /// `None` if there is no such route.
    pub(crate) fn may_call(&self, path: &str) -> Option<Result<(), String>> {
        let (_, roles, reach) = ROUTES.iter().find(|it| covers(it.0, path))?;
        Some(self.may(&path, roles, *reach))
    }

    pub fn may_run(&self, command: &str) -> Result<(), String> {
        let (_, roles, reach) = COMMANDS
            .iter()
            .find(|it| it.0.contains(&command))
            .ok_or(format!("a server does not run `{command}`"))?;
        self.may(&format_args!("`{command}`"), roles, *reach)
    }

    pub(crate) fn may_use_console(&self) -> Result<(), String> {
        self.may(&"the console", READERS, Seen)
    }

    pub(crate) fn commands(&self) -> impl Iterator<Item = &'static str> {
        COMMANDS.iter().flat_map(|it| it.0).copied().filter(|it| self.may_run(it).is_ok())
    }

    fn may(&self, what: &dyn fmt::Display, roles: &[Role], reach: Reach) -> Result<(), String> {
        let Terms { role, view, .. } = &self.terms;
        if *role != Role::Admin && !roles.contains(role) {
            let names = Vec::from_iter(roles.iter().chain([&Role::Admin]).map(|it| it.name()));
            return Err(format!(
                "{what} takes the role {}, and this token has {}",
                names.join(" or "),
                role.name()
            ));
        }
        if matches!(reach, Content | Everything) && view.metadata_only {
            return Err(format!("{what} is not for a token that is limited to metadata"));
        }
        if matches!(reach, Sessions | Everything) && !view.labels.is_empty() {
            return Err(format!(
                "{what} is about the whole store, and this token is limited to labels"
            ));
        }
        Ok(())
    }

    /// Says in the access log what its holder asked for. That is kept for ever, so secrets in it are masked.
    pub fn log(
        &self,
        store: &Store,
        action: &'static str,
        detail: &str,
    ) -> Result<(), crate::Error> {
        let keys = porthole_runtime::keys_of(&store.local())
            .map_err(|why| crate::Error::Failed(why.to_string()))?;
        let hits = Vault::new(keys.into()).find(detail.as_bytes(), Place::Text);
        let detail = masked(detail.as_bytes(), &hits);
        let keeper = Keeper { store, actor: self.terms.holder.clone() };
        Ok(keeper.log(action, &self.id, Some(&String::from_utf8_lossy(&detail)), None)?)
    }
}
