//! Packages, as their files are written and their code is opened.

mod layout;

use std::collections::BTreeMap;
use std::hash::{BuildHasher, RandomState};
use std::rc::Rc;

use porthole_abi::kernel::Header;
use porthole_abi::recent::Recent;
use porthole_abi::wire::{Bytes, What};

use super::files::Touched;
use super::{Batch, unwatched};
use layout::{Identity, Root, Sites};

/// How long an installer gets to fill a file that it has made.
const PATIENCE_NS: u64 = 30_000_000_000;
const AWAITED_LIMIT: usize = 1 << 13;

pub struct Packages {
    sites: Sites,
    identities: Recent<Root, Option<Rc<Identity>>>,
    /// Those whose metadata has been made, and could not be read yet.
    awaited: BTreeMap<String, (Root, Header)>,
    /// The hashes of a process and a package that have had their row.
    reported: Recent<u64, ()>,
    hasher: RandomState,
}

impl Packages {
    pub fn new() -> Self {
        Self {
            sites: Sites::new(),
            identities: Recent::new(4096),
            awaited: BTreeMap::new(),
            reported: Recent::new(1 << 14),
            hasher: RandomState::new(),
        }
    }

    pub fn observe(&mut self, header: &Header, touched: &Touched, batch: &mut Batch) {
        let Some(path) =
            str::from_utf8(&touched.path).ok().filter(|path| layout::may_be_in_one(path))
        else {
            return;
        };
        if touched.is_written {
            let Some(root) = Root::of_metadata(path) else { return };
            self.sites.forget();
            self.identities.remove(&root);
            match root.identity() {
                Some(identity) => self.report(header, &root, &identity, true, batch),
                None => drop(self.awaited.insert(root.folder.clone(), (root, *header))),
            }
            self.look_again(header.ts, false, batch);
        } else if touched.read_version.is_some() {
            for root in self.sites.roots_of_code(path) {
                let identity = self
                    .identities
                    .get(&root)
                    .cloned()
                    .unwrap_or_else(|| root.identity().map(Rc::new));
                identity
                    .iter()
                    .for_each(|identity| self.report(header, &root, identity, false, batch));
                self.identities.insert(root, identity);
            }
        }
    }

    /// Without `all`, only if too many wait.
    pub fn look_again(&mut self, now: u64, all: bool, batch: &mut Batch) {
        let is_crowded = self.awaited.len() >= AWAITED_LIMIT;
        if !all && !is_crowded {
            return;
        }
        for (key, (root, header)) in std::mem::take(&mut self.awaited) {
            match root.identity() {
                Some(identity) => self.report(&header, &root, &identity, true, batch),
                None if now.saturating_sub(header.ts) < PATIENCE_NS && !is_crowded => {
                    drop(self.awaited.insert(key, (root, header)))
                }
                None => batch.push(
                    &header,
                    unwatched("packages", "a package had gone before its metadata could be read"),
                ),
            }
        }
    }

    fn report(
        &mut self,
        header: &Header,
        root: &Root,
        Identity { name, version }: &Identity,
        is_installed: bool,
        batch: &mut Batch,
    ) {
        let row = self.hasher.hash_one((header.process, root, version, is_installed));
        if self.reported.get(&row).is_none() {
            self.reported.insert(row, ());
            let path = Bytes(root.folder.as_bytes());
            batch.push(
                header,
                What::Package { ecosystem: root.ecosystem, name, version, path, is_installed },
            );
        }
    }
}
