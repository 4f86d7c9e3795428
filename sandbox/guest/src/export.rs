//! What goes into a guest's image, for `attach`.

use std::fs::{self, Permissions};
use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use crate::error::Doing;
use crate::{Result, SENSOR};

/// Gives the files that it wrote. Each takes the place of an older one, even one that is running.
pub fn export_sensor(folder: &Path, for_gvisor: &str) -> Result<Vec<PathBuf>> {
    let files: [(&str, u32, &[u8]); 4] = [
        ("porthole-sensor", 0o755, SENSOR),
        ("porthole-sensor.service", 0o644, include_bytes!("../export/porthole-sensor.service")),
        ("kernel.config", 0o644, include_bytes!("../export/kernel.config")),
        ("gvisor.json", 0o644, for_gvisor.as_bytes()),
    ];
    let write = |(name, mode, bytes)| {
        fs::create_dir_all(folder)?;
        let mut file = tempfile::NamedTempFile::new_in(folder)?;
        file.write_all(bytes)?;
        file.as_file().set_permissions(Permissions::from_mode(mode))?;
        file.persist(folder.join::<&str>(name))?;
        Ok(folder.join::<&str>(name))
    };
    files
        .into_iter()
        .map(write)
        .collect::<std::io::Result<_>>()
        .given(format!("the folder {}", folder.display()))
}
