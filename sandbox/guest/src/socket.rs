//! Unix sockets with names, which something else dials or has made.

use std::fmt;
use std::io::{self, ErrorKind};
use std::net::Shutdown;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

use nix::sys::socket::{getsockopt, sockopt::PeerCredentials};
use socket2::{Domain, SockAddr, Socket, Type};

use crate::{Error, Result};

/// A Unix socket that listens. Its name goes when this is dropped.
pub struct Listener {
    pub socket: Socket,
    path: PathBuf,
    inode: u64,
}

pub fn peer_of(socket: &Socket) -> Option<u32> {
    getsockopt(socket, PeerCredentials).ok().map(|it| it.pid() as u32).filter(|&pid| pid != 0)
}

/// `None` once the listener is shut down. A lack of descriptors passes.
pub fn next_caller(listener: &Socket) -> Option<Socket> {
    loop {
        match listener.accept() {
            Ok((socket, _)) => return Some(socket),
            Err(error) if error.kind() == ErrorKind::InvalidInput => return None,
            Err(_) => std::thread::sleep(Duration::from_millis(100)),
        }
    }
}

pub(crate) fn unusable(path: &Path, why: impl fmt::Display) -> Error {
    Error::Request(format!("cannot use the socket {}: {why}", path.display()))
}

pub(crate) fn dial(path: &Path, kind: Type) -> io::Result<Socket> {
    let socket = Socket::new(Domain::UNIX, kind, None)?;
    socket.set_write_timeout(Some(Duration::from_secs(1)))?;
    socket.connect(&SockAddr::unix(path)?).map(|()| socket)
}

impl Listener {
    /// One that a dead process left is replaced. It is for `owner`, or else for the owner of its folder.
    pub fn at(path: &Path, kind: Type, owner: Option<u32>) -> Result<Self> {
        let folder =
            std::path::absolute(path).map_err(|why| unusable(path, why))?.with_file_name("");
        let of_folder = folder
            .metadata()
            .map_err(|why| unusable(path, format!("its folder is missing: {why}")))?;
        match path.symlink_metadata() {
            Ok(about) if !about.file_type().is_socket() => {
                return Err(unusable(path, "its name is taken by something that is no socket"));
            }
            Ok(_)
                if !dial(path, kind).is_err_and(|it| it.kind() == ErrorKind::ConnectionRefused) =>
            {
                return Err(unusable(
                    path,
                    "it is taken: another program listens on it, perhaps another `attach`",
                ));
            }
            _ => drop(std::fs::remove_file(path)),
        }
        let listen = || {
            let socket = Socket::new(Domain::UNIX, kind, None)?;
            socket.bind(&SockAddr::unix(path)?)?;
            std::fs::set_permissions(path, std::os::unix::fs::PermissionsExt::from_mode(0o600))?;
            // Only root can, or needs to.
            let _ = std::os::unix::fs::lchown(path, Some(owner.unwrap_or(of_folder.uid())), None);
            socket.listen(128)?;
            io::Result::Ok(Self { socket, path: path.to_owned(), inode: path.metadata()?.ino() })
        };
        listen().map_err(|why| unusable(path, why))
    }

    pub fn has_lost_its_name(&self) -> bool {
        !self.path.metadata().is_ok_and(|it| it.ino() == self.inode)
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        if !self.has_lost_its_name() {
            let _ = std::fs::remove_file(&self.path);
        }
        let _ = self.socket.shutdown(Shutdown::Both);
    }
}
