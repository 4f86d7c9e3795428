//! A guest's image with the exported sensor in it. The benchmark uses it too.

use std::collections::HashMap;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::Path;
use std::process::Command;

fn output_of(command: &mut Command) -> String {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{command:?}: {output:?}");
    String::from_utf8(output.stdout).unwrap()
}

/// The same small system for a guest, runc and runsc.
pub fn busybox_root(root: &Path) {
    for folder in ["bin", "dev", "etc", "proc", "root", "sys", "tmp"] {
        std::fs::create_dir_all(root.join(folder)).unwrap();
    }
    std::fs::copy("/bin/busybox", root.join("bin/busybox")).unwrap();
    for applet in
        output_of(Command::new("/bin/busybox").arg("--list")).lines().filter(|it| *it != "busybox")
    {
        symlink("busybox", root.join("bin").join(applet)).unwrap();
    }
    std::fs::write(root.join("workload.sh"), include_str!("../../programs/attach/workload.sh"))
        .unwrap();
}

/// Unpacks the modules that are not built in, numbered so that each comes after those it needs.
pub fn unpack_modules(kernel: &Path, wanted: &[&str], folder: &Path) {
    fn add(name: &str, files: &mut HashMap<String, std::path::PathBuf>, folder: &Path) {
        let Some(file) = files.remove(&name.replace('-', "_")) else { return };
        let bytes = Command::new("xz").args(["-dcf"]).arg(file).output().unwrap().stdout;
        let needs = bytes
            .split(|&it| it == 0)
            .find_map(|it| it.strip_prefix(b"depends="))
            .unwrap_or_default();
        str::from_utf8(needs).unwrap().split(',').for_each(|needed| add(needed, files, folder));
        std::fs::write(folder.join(format!("{:02}.ko", folder.read_dir().unwrap().count())), bytes)
            .unwrap();
    }
    let found = walkdir::WalkDir::new(kernel.join("modules")).into_iter().flatten();
    let named = |it: walkdir::DirEntry| {
        Some((it.file_name().to_str()?.split_once(".ko")?.0.replace('-', "_"), it.into_path()))
    };
    let mut files = found.filter_map(named).collect();
    std::fs::create_dir_all(folder).unwrap();
    wanted.iter().for_each(|name| add(name, &mut files, folder));
}

/// Writes `initramfs` in `folder`. `kernel` is a cached kernel's folder.
pub fn build(porthole: &Path, kernel: &Path, modules: &[&str], folder: &Path) {
    let root = tempfile::tempdir().unwrap();
    let root = root.path();
    busybox_root(root);
    output_of(Command::new(porthole).args(["sensor", "export"]).arg(root.join("bin")));
    unpack_modules(kernel, &[&["virtio_pci"], modules].concat(), &root.join("modules"));
    std::fs::write(root.join("init"), include_str!("../../programs/attach/init.sh")).unwrap();
    std::fs::set_permissions(root.join("init"), PermissionsExt::from_mode(0o755)).unwrap();
    output_of(
        Command::new("sh")
            .current_dir(root)
            .args(["-c", "find . | cpio -o -H newc > $0"])
            .arg(folder.join("initramfs")),
    );
}

pub fn serial(socket: &str) -> String {
    format!(
        "-device virtio-serial-pci -chardev socket,id=sensor,path={socket},server=on,wait=off -device virtserialport,chardev=sensor,name=porthole"
    )
}

/// The guest's console is its standard streams.
pub fn qemu(kernel: &Path, folder: &Path, options: &str) -> Command {
    let mut qemu = Command::new("qemu-system-x86_64");
    qemu.args("-accel tcg -cpu max,la57=off -m 400 -nodefaults -display none -serial stdio -no-reboot -initrd initramfs".split(' '));
    qemu.current_dir(folder).arg("-kernel").arg(kernel.join("vmlinuz")).args(options.split(' '));
    qemu.args(["-append", "console=ttyS0 quiet panic=-1 mitigations=off tsc=reliable no_timer_check cryptomgr.notests"]);
    qemu
}
