//! The row of a container's start.

use porthole_abi::wire::Container;
use porthole_schema::tables::Lifecycle;
use porthole_schema::{Origin, Rows};

use crate::{Error, Ingest};

const SYS_ADMIN: u64 = 1 << 21;

impl Ingest {
    pub(crate) fn container(
        &self,
        container: &Container,
        origin: Origin,
        rows: &mut Rows,
    ) -> Result<(), Error> {
        let name = self.name_runtime.as_ref().ok_or(Error::Impossible("a container"))?;
        let Container { runtime, capabilities, has_seccomp, engine_socket, host_root } =
            container.clone();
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
        let runtime = runtime.as_deref().and_then(name);
        rows.push(
            origin,
            Lifecycle {
                event: "container_start",
                runtime: runtime.as_deref(),
                setup,
                ..Lifecycle::default()
            },
        );
        Ok(())
    }
}
