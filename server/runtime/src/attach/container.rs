//! A cgroup on this kernel.

use std::collections::HashMap;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Mutex};
use std::time::Instant;

use porthole_abi::wire::{self, Followed, Following, FrameReader, FrameWriter, ToHost, ToSensor};
use porthole_guest::{Sandbox, container_cgroup, start_local, with_version};
use porthole_schema::tables::Lifecycle;
use porthole_schema::{Witness, now_ns};

use super::Attachment;
use super::news::{Inbox, LONG_STEP, News};
use super::session::{Outside, Scene};
use crate::Error;
use crate::intake::Fault;
use crate::recorder::Ending;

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
                    // It had no chance to thaw what it had frozen.
                    let control = folder.join("cgroup.freeze");
                    if rustix::fs::removexattr(&control, wire::FROZEN_MARK).is_ok() {
                        let _ = std::fs::write(control, "0");
                    }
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
        let named = Arc::<Mutex<HashMap<String, Option<String>>>>::default();
        let shared = named.clone();
        scene.intake.ingest.name_runtime = Some(Box::new(move |runtime| {
            let mut named = shared.lock().expect("no holder panics");
            named.entry(runtime.to_owned()).or_insert_with(|| with_version(runtime)).clone()
        }));
        inbox.listen_to(wire);
        inbox.wake_on(&self.interrupts);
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
            let Some(News::Frame(_, frame)) = inbox.next(LONG_STEP) else { continue };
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
                ToHost::Log(message) => (self.note)(message),
                ToHost::Failed(why) => return Err(Fault::Sensor(why.to_owned())),
                ToHost::Detached => {
                    scene.runtime =
                        named.lock().expect("no holder panics").values().flatten().max().cloned();
                    return Ok(Ending::Left);
                }
                _ => {}
            }
        }
    }
}
