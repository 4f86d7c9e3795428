//! `porthole attach`: sessions of a sandbox that something else started.

mod container;
mod guest;
mod gvisor;
mod news;
mod session;

use std::path::PathBuf;
use std::sync::{Arc, LazyLock};

use porthole_abi::wire::Recording;
use porthole_guest::Channel;
use porthole_models::ModelFiles;
use porthole_network::Network;
use porthole_policy::Policy;
use porthole_rules::Pack;
use porthole_store::Store;

use crate::outbox::Outbox;
use crate::signals::Interrupts;
use crate::{Commons, Error, Leash, Naming, Outcome};
pub use guest::examine_guest;

#[derive(Clone)]
pub struct Attach {
    pub store: Store,
    pub target: Target,
    pub tap: Option<String>,
    /// The tap's.
    pub namespace: Option<PathBuf>,
    pub vmm: Option<u32>,
    pub workspace: Option<SharedFolder>,
    pub naming: Naming,
    pub recording: Recording,
    pub policy: Option<Policy>,
    pub protected: Vec<PathBuf>,
    pub model: ModelFiles,
    /// What was asked for and is not watched. Each session has it as a gap.
    pub shortfall: Option<String>,
}

#[derive(Clone)]
pub enum Target {
    Guest(Channel),
    Cgroup(PathBuf),
    Gvisor(PathBuf),
}

/// A folder of the host that the sandbox has too.
#[derive(Clone)]
pub struct SharedFolder {
    pub on_host: PathBuf,
    pub inside: PathBuf,
}

/// What all of one command's sessions share.
struct Attachment<'a> {
    options: &'a Attach,
    rules: Arc<dyn Fn() -> Arc<Pack> + Send + Sync>,
    interrupts: Arc<Interrupts>,
    server: Option<(&'a Arc<Commons>, &'a Leash)>,
    ready: &'a (dyn Fn(&str) + Sync),
    report: &'a (dyn Fn(Outcome) + Sync),
    note: fn(&str),
}

impl Attach {
    /// Returns at a signal, or when the sandbox has gone. `ready` is told once that all is watched, and `report` of each
    /// session's end. Call it on the main thread.
    pub fn record(
        &self,
        rules: impl FnOnce() -> Pack + Send + 'static,
        ready: &(dyn Fn(&str) + Sync),
        report: &(dyn Fn(Outcome) + Sync),
        note: fn(&str),
    ) -> Result<(), Error> {
        let rules = LazyLock::new(|| Arc::new(rules()));
        let rules = Arc::new(move || Arc::clone(&rules));
        let interrupts = Interrupts::listen(Outbox::new().0, false)?;
        self.follow(&Attachment {
            options: self,
            rules,
            interrupts,
            server: None,
            ready,
            report,
            note,
        })
    }

    /// As [`Self::record`], for one of a server's sandboxes, on a thread of its own.
    pub fn record_among(
        &self,
        (commons, leash): (&Arc<Commons>, &Leash),
        ready: &(dyn Fn(&str) + Sync),
        report: &(dyn Fn(Outcome) + Sync),
        note: fn(&str),
    ) -> Result<(), Error> {
        let (shared, interrupts) = (commons.clone(), leash.interrupts.clone());
        let (rules, server) = (Arc::new(move || shared.rules()), Some((commons, leash)));
        self.follow(&Attachment { options: self, rules, interrupts, server, ready, report, note })
    }

    fn follow(&self, attachment: &Attachment) -> Result<(), Error> {
        self.check()?;
        match &self.target {
            Target::Guest(channel) => attachment.follow_guest(channel),
            Target::Cgroup(folder) => attachment.follow_container(folder),
            Target::Gvisor(socket) => attachment.follow_sandboxes(socket),
        }
    }

    fn check(&self) -> Result<(), Error> {
        let refuse = |why: &str| Err(Error::Request(why.to_owned()));
        // A session can begin long after this.
        self.workspace.iter().try_for_each(|it| crate::launch::folder(&it.on_host).map(drop))?;
        let is_absent = |path: &&PathBuf| {
            !path.exists() && self.workspace.as_ref().is_none_or(|it| !path.starts_with(&it.inside))
        };
        if let Some(path) = self
            .protected
            .iter()
            .chain(self.policy.iter().flat_map(|it| &it.content.protect))
            .find(is_absent)
        {
            return refuse(&format!(
                "cannot protect {}: the host has no such file",
                path.display()
            ));
        }
        let Some(policy) = &self.policy else { return Ok(()) };
        if matches!(self.target, Target::Gvisor(_))
            && (policy.limits.time.is_some() || policy.response != Default::default())
        {
            return refuse(
                "gVisor's trace takes no orders, so its policy can have no [response] and no `time`",
            );
        }
        if (Policy { egress: Default::default(), ..policy.clone() }).needs_guest() {
            return refuse(
                "`attach` did not start the sandbox, so its policy can have no [deny], and of [limits] only `time` and `record`",
            );
        }
        if policy.needs_gateway() || policy.output.schema.is_some() {
            return refuse(
                "`attach` did not start the sandbox, so it has no gateway, and its policy can have no [secrets], [tools] and [output]",
            );
        }
        match self.tap {
            None if policy.names_egress => {
                refuse("[egress] and --allow are enforced on a tap; add --tap NAME")
            }
            _ => Ok(()),
        }
    }

    /// A policy that says nothing of egress cuts none.
    fn watch_tap(&self) -> Result<Option<Network>, Error> {
        let egress = self.policy.as_ref().filter(|it| it.names_egress).map(|it| &it.egress);
        let watch = |name| Network::on_interface(name, self.namespace.as_deref(), egress);
        Ok(self.tap.as_deref().map(watch).transpose()?)
    }
}
