//! The guest of a rerun, and what has changed in it since.

use std::path::PathBuf;

use porthole_replay::{Launched, Recorded, Setup};
use sha2::{Digest, Sha256};

use super::{Rerun, from_text, some};
use crate::first_row::{image_stamp, kernel_digest};
use crate::{Answers, Error, Run};

impl Rerun {
    pub(super) fn machine(
        &mut self,
        session: &Recorded,
        launched: &Launched,
        setup: &Setup,
        run: &mut Run,
    ) -> Result<(), Error> {
        let guest = run.guest.as_mut().expect("a rerun has one");
        guest.memory_mib = setup.memory_mib.unwrap_or(guest.memory_mib);
        (guest.cpus, guest.loads_probes) = (setup.cpus.unwrap_or(guest.cpus), !setup.is_unprobed);
        match setup.kernel.as_deref().map(|it| PathBuf::from(from_text(it))) {
            None => self.note("it ran without a guest, and now has one: with this machine's /usr, and only the variables that --env gave"),
            Some(_) if guest.kernel.is_some() => {}
            Some(path) if !path.is_file() => self.note(format!("its kernel, {}, is gone, so the default one boots", path.display())),
            Some(path) => {
                if kernel_digest(&path) != setup.kernel_digest {
                    self.note(format!("its kernel, {}, has changed since", path.display()));
                }
                guest.kernel = Some(path);
            }
        }
        let recorded = launched
            .image
            .as_deref()
            .filter(|it| *it != "host")
            .map(|it| PathBuf::from(from_text(it)));
        if let Some(path) = recorded.filter(|_| guest.image.is_none()) {
            if !path.exists() {
                return Err(Error::Request(format!(
                    "its image, {}, is gone; name another with --image",
                    path.display()
                )));
            } else if image_stamp(&path) != setup.image_stamp {
                self.note(format!("its image, {}, has changed since", path.display()));
            }
            guest.image = Some(path);
        }
        let system = guest.image.clone().unwrap_or("/".into());
        let programs = session.programs()?;
        let changed = programs.iter().filter(|(exe, digest)| {
            let path = system.join(from_text(exe.trim_start_matches('/')));
            // The workload may have made that name, and it is no file of the system's then.
            exe.starts_with("/usr/")
                && path.canonicalize().is_ok_and(|it| it == path && it.is_file())
                && std::fs::read(path).is_ok_and(|bytes| {
                    data_encoding::HEXLOWER.encode(&Sha256::digest(bytes)) != **digest
                })
        });
        if let Some(names) = some(changed.map(|it| it.0.as_str())) {
            self.note(format!("programs of the image have changed since: {names}"));
        }
        let source =
            |mount: &&String| PathBuf::from(from_text(mount.split(':').next().unwrap_or_default()));
        let (there, gone): (Vec<_>, Vec<_>) =
            setup.mounts.iter().partition(|it| source(it).exists());
        guest.mounts.extend(there.iter().map(|it| from_text(it)));
        if let Some(names) = some(there.iter().map(|it| it.as_str())) {
            self.note(format!("mounts are not recorded, so these are as they are now, and nothing is written to them: {names}"));
        }
        self.notes.extend(
            some(gone.iter().map(|it| it.as_str()))
                .map(|names| format!("these mounts are gone: {names}")),
        );
        if setup.has_network && matches!(guest.answers, Answers::Nowhere) {
            self.note("the network is off; `--net recorded` answers from the recording, and `--net nat` turns it on, under the recorded policy");
        }
        Ok(())
    }
}
