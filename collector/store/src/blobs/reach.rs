//! The objects that rows reach: to check them, to export them, and to remove all others.

use std::collections::{BTreeSet, HashSet};
use std::fs::{self, File};
use std::path::{Path, PathBuf};

use porthole_ledger::Digest;
use porthole_progress::{self as progress, Total};
use porthole_schema::tables::Version;
use porthole_schema::{Cells, Row};

use super::writer::{OF_FILE, PINS};
use super::{Blobs, FOLDER, INCOMING, Object, object, path_in};
use crate::error::At;
use crate::verify::counted;
use crate::{Error, Result, Snapshot, Store, Verdict, take_lock};

/// Each blob, and whether it is a tree.
pub type Roots = BTreeSet<(Digest, bool)>;

#[derive(Default)]
pub struct Reach {
    pub objects: BTreeSet<Digest>,
    /// What lies behind these is not known.
    pub faults: Vec<Error>,
}

impl Snapshot {
    pub(crate) fn roots(&self) -> Result<Roots> {
        let (mut roots, lingering) = (Roots::new(), self.lingering(Version::TABLE));
        self.read(Version::TABLE, &|_| true, &["session_id", "seq", "kind", "digest"], |batch| {
            let [sessions, kinds, digests] =
                ["session_id", "kind", "digest"].map(|it| Cells(batch).texts(it));
            for (row, seq) in Cells(batch).seqs().iter().enumerate() {
                let is_kept = sessions(row).and_then(|id| lingering.get(id)) < Some(seq);
                let digest = digests(row).and_then(|it| it.parse().ok()).filter(|_| is_kept);
                roots.extend(digest.map(|it| (it, kinds(row) != Some("file"))));
            }
        })?;
        Ok(roots)
    }

    pub(crate) fn reach(&self, blobs: &Blobs) -> Result<Reach> {
        Ok(blobs.reach(self.roots()?, |_| false))
    }

    /// That every blob which a row names is there, and is what that name says. Gives their objects.
    pub(crate) fn check_blobs(&self, verdict: &mut Verdict) -> BTreeSet<Digest> {
        // Whatever keeps the rows from being read has been told already.
        let Ok(roots) = self.roots() else { return BTreeSet::new() };
        if !self.blobs.are_there() {
            let why = "the bytes of workspaces' files: the bundle has only their digests";
            verdict.unproven.extend((!roots.is_empty()).then(|| why.to_owned()));
            return BTreeSet::new();
        }
        let Reach { objects, faults } = self.blobs.reach(roots, |_| false);
        let _stage = progress::stage("checking files", Total::Count(objects.len() as u64));
        let unread = objects
            .iter()
            .inspect(|_| progress::advance(1))
            .filter_map(|digest| self.blobs.object(digest).err());
        let faults = BTreeSet::from_iter(faults.into_iter().chain(unread).map(|it| it.to_string()));
        faults.iter().for_each(|fault| verdict.fault(fault));
        if !objects.is_empty() {
            let count = counted(objects.len(), "object");
            verdict.proven.push(format!("workspaces' files are as they were sealed: {count}"));
        }
        objects
    }
}

impl Blobs {
    /// It does not open what is known to be a chunk.
    pub(crate) fn reach(&self, roots: Roots, is_chunk: impl Fn(&Digest) -> bool) -> Reach {
        let (mut reach, mut blobs) = (Reach::default(), HashSet::new());
        for (digest, is_tree) in roots {
            blobs.insert(digest);
            match is_tree.then(|| self.tree(&digest)) {
                Some(Ok(tree)) => blobs.extend(tree.0.into_values().filter_map(|it| it.digest)),
                Some(Err(fault)) => reach.faults.push(fault),
                None => {}
            }
        }
        for digest in blobs {
            reach.objects.insert(digest);
            match if is_chunk(&digest) {
                Ok(false)
            } else {
                self.stored(&digest).map(|it| object::is_list(&it))
            } {
                Ok(false) => {}
                _ => match self.object(&digest) {
                    Ok(Object::List(chunks)) => reach.objects.extend(chunks),
                    Ok(Object::Chunk(_)) => {}
                    Err(fault) => reach.faults.push(fault),
                },
            }
        }
        reach
    }
}

/// Each file, with its digest if it is where that object belongs.
fn files_in(folder: &Path) -> impl Iterator<Item = (PathBuf, Option<Digest>)> {
    let walk = walkdir::WalkDir::new(folder).min_depth(1).into_iter();
    let files = walk.filter_entry(|it| it.depth() > 1 || it.file_name() != INCOMING).flatten();
    files.filter(|it| !it.file_type().is_dir()).map(move |file| {
        let digest = file.file_name().to_str().and_then(|name| name.parse().ok());
        let digest = digest.filter(|digest| path_in(folder, digest) == file.path());
        (file.into_path(), digest)
    })
}

impl Store {
    /// While it is held, no blob is removed.
    pub(crate) fn keep_blobs(&self) -> Option<File> {
        take_lock(&self.root.join(FOLDER), File::lock_shared).ok()
    }

    pub(crate) fn check_blobs(&self, snapshot: &Snapshot, verdict: &mut Verdict) {
        let (reached, mut unnamed) = (snapshot.check_blobs(verdict), 0);
        for (path, digest) in files_in(&self.root.join(FOLDER)) {
            match digest {
                Some(digest) if reached.contains(&digest) => {}
                Some(digest) if snapshot.blobs.object(&digest).is_ok() => unnamed += 1,
                _ => {
                    verdict.fault(format!("{} was added: the store never wrote it", path.display()))
                }
            }
        }
        if unnamed > 0 {
            verdict.unproven.push(format!(
                "whose {} in blobs/ are: no row names them; after a crash, `porthole compact` removes them",
                counted(unnamed, "object")
            ));
        }
    }

    /// Removes every object that neither a row nor a running session needs.
    pub(crate) fn sweep_blobs(&self) -> Result<()> {
        let folder = self.root.join(FOLDER);
        if !folder.exists() {
            return Ok(());
        }
        let _alone = take_lock(&folder, File::lock)?;
        // A writer's pins go only after its rows have come, so they are read first.
        let mut roots = Roots::new();
        for own in self.files_in(&format!("{FOLDER}/{INCOMING}")) {
            if File::open(&own).is_ok_and(|it| it.try_lock().is_ok()) {
                let _ = fs::remove_dir_all(&own);
            }
            for [tag, digest @ ..] in
                fs::read(own.join(PINS)).unwrap_or_default().as_chunks::<33>().0
            {
                roots.insert((Digest(*digest), *tag != OF_FILE));
            }
        }
        let snapshot = Snapshot::take(self)?.0;
        let reach = snapshot.roots().map(|named| snapshot.blobs.reach(&roots | &named, |_| false));
        let reach = reach.unwrap_or_else(|fault| Reach { faults: vec![fault], ..Reach::default() });
        if let Some(fault) = reach.faults.first() {
            return Err(Error::Refused(format!(
                "no workspace's files were removed, since it is not known which are still needed: {fault}\n\
                 restore that file and run `porthole compact`, or erase the sessions that have it"
            )));
        }
        let mut changed = BTreeSet::new();
        for (path, digest) in files_in(&folder) {
            if digest.is_some_and(|digest| !reach.objects.contains(&digest)) {
                self.remove(&path)?;
                changed.insert(path.with_file_name(""));
            }
        }
        self.disk.sync_many(&Vec::from_iter(changed)).at("write", &folder)
    }
}
