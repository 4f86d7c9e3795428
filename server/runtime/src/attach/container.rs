//! A cgroup on this kernel.

use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Instant;

use porthole_abi::wire::{
    self, Container, Followed, Following, FrameReader, FrameWriter, ToHost, ToSensor,
};
use porthole_guest::{Sandbox, container_cgroup, start_local, with_version};
use porthole_schema::tables::Lifecycle;
use porthole_schema::{Witness, now_ns};

use super::Attachment;
use super::news::{Inbox, News};
use super::session::{Outside, Scene};
use crate::Error;
use crate::intake::Fault;
use crate::recorder::Ending;

const SYS_ADMIN: u64 = 1 << 21;

impl Attachment<'_> {
    pub fn follow_container(&self, given: &Path) -> Result<(), Error> {
        let folder = container_cgroup(given)?;
        let mut network = self.options.watch_tap()?;
        let (mut sensor, _) = start_local(&self.waiter())?;
        let outside = Outside { network: network.as_mut(), ..Outside::default() };
        let mut has_failed = false;
        let outcome = self.session(outside, |scene| {
            let followed = self.hear_sensor(scene, &folder, &mut sensor);
            has_failed = followed.is_err();
            match followed {
                Err(Fault::Wire(wire::Error::Closed | wire::Error::CutShort)) => {
                    // It had no chance to.
                    let _ = std::fs::write(folder.join("cgroup.freeze"), "0");
                    Ok(Ending::Broken(sensor.cause_of_death()))
                }
                other => other,
            }
        })?;
        drop((sensor, network));
        (self.report)(crate::Outcome { exit_code: has_failed.into(), ..outcome });
        Ok(())
    }

    fn hear_sensor(
        &self,
        scene: &mut Scene,
        folder: &Path,
        sensor: &mut Sandbox,
    ) -> Result<Ending, Fault> {
        let (mut inbox, mut wire) = (Inbox::new(), FrameReader::new(sensor.wire.try_clone()?));
        wire.expect_preamble()?;
        inbox.listen_to(wire);
        let (whom, recording) =
            (Followed::Cgroup(folder.as_os_str().as_bytes().into()), self.options.recording);
        scene.outbox.redirect(Some(FrameWriter::new(sensor.wire.try_clone()?)));
        scene.outbox.send(ToSensor::Follow(Box::new(Following {
            whom,
            recording,
            capture: scene.capture.clone(),
        })));
        // Another cgroup may take its name.
        let (events, mut is_leaving) = (std::fs::File::open(folder.join("cgroup.events"))?, false);
        loop {
            scene.look_around()?;
            let mut state = [0; 16];
            let has_vanished = std::os::unix::fs::FileExt::read_at(&events, &mut state, 0).is_err();
            let is_over =
                scene.standing.is_killed.load(SeqCst) && state.starts_with(b"populated 0");
            if !is_leaving && (has_vanished || is_over || self.is_asked_to_end()) {
                (is_leaving, scene.reported_until) = (true, now_ns() - super::guest::REPORT_LAG_NS);
                scene.outbox.send(ToSensor::Detach);
                if has_vanished {
                    (self.note)(&format!(
                        "the cgroup {} has vanished, as one does when its container ends",
                        folder.display()
                    ));
                }
            }
            let Some(News::Frame(_, frame)) = inbox.next() else { continue };
            match wire::decode(&frame?)? {
                ToHost::Ready { kernel, probes } => {
                    let (kernel, runtime) = (
                        Some(kernel),
                        Some(concat!("cgroup (porthole ", env!("CARGO_PKG_VERSION"), ")")),
                    );
                    scene.intake.add(
                        Witness::Guest,
                        Lifecycle {
                            event: "sensor_start",
                            kernel,
                            runtime,
                            reason: probes.ok(),
                            ..Lifecycle::default()
                        },
                    )?;
                    scene
                        .intake
                        .ingest
                        .pairing()
                        .into_iter()
                        .for_each(|mut it| it.reported_until = Some(0));
                    scene.standing.started.get_or_init(Instant::now);
                    (self.ready)(&format!(
                        "session {} records the cgroup {}",
                        scene.session,
                        folder.display()
                    ));
                }
                ToHost::Events { number, sent_at, clock, events } => {
                    scene.intake.batch(number, sent_at, clock, events.0)?
                }
                ToHost::Container(container) => add_start(scene, *container)?,
                ToHost::Log(message) => (self.note)(message),
                ToHost::Failed(why) => return Err(Fault::Sensor(why.to_owned())),
                ToHost::Detached => return Ok(Ending::Left),
                _ => {}
            }
        }
    }
}

fn add_start(scene: &mut Scene, container: Container) -> Result<(), Fault> {
    let Container { runtime, capabilities, has_seccomp, engine_socket, host_root } = container;
    scene.runtime = scene.runtime.take().or_else(|| with_version(&runtime?));
    let facts = [
        ("capabilities", Some(format!("{capabilities:016x}"))),
        ("privileged", Some((capabilities & SYS_ADMIN != 0).to_string())),
        ("seccomp", Some(has_seccomp.to_string())),
        ("engine_socket", engine_socket),
        ("host_root", host_root),
    ];
    let setup = &Vec::from_iter(
        facts.into_iter().filter_map(|(key, value)| Some((key.to_owned(), value?))),
    );
    let runtime = scene.runtime.as_deref();
    scene.intake.add(
        Witness::Guest,
        Lifecycle { event: "container_start", runtime, setup, ..Lifecycle::default() },
    )
}
