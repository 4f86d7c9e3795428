//! Tells the probes which processes are running already, and has them take those on.

use anyhow::{Context, Result, ensure};
use aya::maps::{Array, CgroupArray, HashMap};
use porthole_abi::kernel::{Sensor, counter};

use super::{Probes, Scope};
use crate::census;

impl Probes {
    pub(super) fn adopt(&mut self, cookie: u64) -> Result<()> {
        let ebpf = self.ebpf.get_mut().expect("no holder panics");
        let mut map = |name| ebpf.take_map(name).context("the probes lack a map");
        let pids = match &self.scope {
            Scope::OwnCgroup(_) | Scope::OwnGuest(_) => return Ok(()),
            Scope::Processes(pids) => pids.clone(),
            Scope::Machine => census::of_machine(),
            Scope::Cgroup(cgroup) => {
                let folder = std::fs::File::open(cgroup.path()).context("the cgroup has gone")?;
                // The kernel empties such a map when its last descriptor closes.
                let mut slot = CgroupArray::try_from(map("CGROUP")?)?;
                slot.set(0, folder, 0)?;
                std::mem::forget(slot);
                census::of_cgroup(cgroup)
            }
        };
        let residents = census::take(pids);
        let mut listed = HashMap::<_, u32, u64>::try_from(map("LISTED")?)?;
        for (serial, resident) in (1..).zip(&residents) {
            listed.insert(resident.pid, serial, 0).context("too many processes are running")?;
        }
        self.counters.set(counter::LAST_SERIAL, residents.len() as u64, 0)?;

        // SAFETY: the call takes no argument, and changes nothing.
        unsafe { libc::syscall(libc::SYS_getppid, cookie) };
        let own = Array::<_, [u8; size_of::<Sensor>()]>::try_from(map("SENSOR")?)?.get(&0, 0)?;
        ensure!(
            bytemuck::pod_read_unaligned::<Sensor>(&own).tgid != 0,
            "the probes see no system calls"
        );
        self.residents = residents.into();
        self.switch(|it| it.adopts = 1)
    }
}
