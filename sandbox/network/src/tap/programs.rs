//! Opens a tap, and puts the kernel programs on it.

use std::fs::File;
use std::io::{self, ErrorKind};
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::path::Path;

use aya::EbpfLoader;
use aya::maps::Map;
use aya::programs::tc::{self, NlOptions, SchedClassifierLink, TcAttachOptions};
use aya::programs::{LinkOrder, MultiProgLink, SchedClassifier, TcAttachType};
use nix::net::if_::if_nametoindex;
use nix::sched::{CloneFlags, setns};
use nix::sys::socket::{LinkAddr, SockaddrLike, bind};
use porthole_abi::kernel::tap::{MARK_PASS, MARK_REPLY};
use socket2::{Domain, Socket, Type};

use crate::Error;

static OBJECT: &[u8] = aya::include_bytes_aligned!("../../../../probes/ebpf/tap.o");
const NEEDS_ROOT: &str =
    "watching a tap loads programs into this kernel, which takes root; `--net nat` needs none";

/// They come off the tap when this is dropped.
pub struct Programs {
    links: Vec<SchedClassifierLink>,
    /// Bound to the tap.
    socket: OwnedFd,
    namespace: Option<File>,
}

/// Only a thread of its own enters the namespace.
fn within<T: Send>(namespace: Option<&File>, work: impl FnOnce() -> T + Send) -> nix::Result<T> {
    let enter =
        || namespace.map_or(Ok(()), |it| setns(it, CloneFlags::CLONE_NEWNET)).map(|()| work());
    std::thread::scope(|scope| scope.spawn(enter).join().expect("it does not panic"))
}

fn index_of(name: &str) -> Result<u32, Error> {
    if_nametoindex(name).map_err(|_| {
        Error::Request(format!(
            "there is no interface {name}; `ip tuntap add {name} mode tap` makes one"
        ))
    })
}

pub fn open(name: &str) -> Result<OwnedFd, Error> {
    // Or the call would make one.
    index_of(name)?;
    let unusable = |error: io::Error| match error.raw_os_error() {
        Some(libc::EPERM | libc::EACCES) => Error::Machine(NEEDS_ROOT.to_owned()),
        Some(libc::EBUSY) => Error::Request(format!("the tap {name} is in use")),
        Some(libc::EINVAL) => Error::Request(format!("{name} is not a tap with a single queue")),
        _ => Error::Machine(format!("the tap {name}: {error}")),
    };
    let tap = File::options().read(true).write(true).open("/dev/net/tun").map_err(unusable)?;
    let mut ifr_name = [0; libc::IFNAMSIZ];
    ifr_name.iter_mut().zip(name.bytes()).for_each(|(place, byte)| *place = byte as libc::c_char);
    let ifru_flags = (libc::IFF_TAP | libc::IFF_NO_PI | libc::IFF_VNET_HDR) as i16;
    let request = libc::ifreq { ifr_name, ifr_ifru: libc::__c_anonymous_ifr_ifru { ifru_flags } };
    // SAFETY: this request takes one `ifreq`.
    nix::Error::result(unsafe { libc::ioctl(tap.as_raw_fd(), libc::TUNSETIFF, &request) })
        .map_err(|errno| unusable(errno.into()))?;
    let is_up = |it: nix::ifaddrs::InterfaceAddress| {
        it.interface_name == name && it.flags.contains(nix::net::if_::InterfaceFlags::IFF_UP)
    };
    match nix::ifaddrs::getifaddrs().map_err(io::Error::from)?.any(is_up) {
        true => Ok(tap.into()),
        false => Err(Error::Request(format!(
            "the tap {name} is down; `ip link set {name} up` raises it"
        ))),
    }
}

impl Programs {
    /// Also gives what [`super::Watch`] takes.
    pub fn attach(
        name: &str,
        namespace: Option<&Path>,
        is_passive: bool,
    ) -> Result<(Self, [OwnedFd; 5]), Error> {
        let unusable = |why: &dyn std::fmt::Display| {
            Error::Request(format!(
                "cannot enter the network namespace {}: {why}",
                namespace.unwrap_or("".as_ref()).display()
            ))
        };
        let opened = namespace.map(File::open).transpose().map_err(|why| unusable(&why))?;
        let (mut programs, passed) =
            within(opened.as_ref(), || Self::attach_here(name, is_passive)).map_err(
                |errno| match errno {
                    nix::Error::EINVAL => unusable(&"it is not one"),
                    _ => Error::Machine(NEEDS_ROOT.to_owned()),
                },
            )??;
        programs.namespace = opened;
        Ok((programs, passed))
    }

    fn attach_here(name: &str, is_passive: bool) -> Result<(Self, [OwnedFd; 5]), Error> {
        let index = index_of(name)?;
        let sender = |mark| {
            sender(index, mark).map_err(|error| match error.kind() {
                ErrorKind::PermissionDenied => Error::Machine(NEEDS_ROOT.to_owned()),
                _ => error.into(),
            })
        };
        let (passing, replying) = (sender(MARK_PASS)?, sender(MARK_REPLY)?);
        let refused = |why: &dyn std::error::Error| {
            let causes =
                std::iter::successors(Some(why), |it| it.source()).map(ToString::to_string);
            Error::Machine(format!(
                "the kernel refused the tap's programs: {}",
                Vec::from_iter(causes).join(": ")
            ))
        };
        let mut ebpf = EbpfLoader::new()
            .btf(None)
            .override_global("IS_PASSIVE", &u32::from(is_passive), true)
            .load(OBJECT)
            .map_err(|why| refused(&why))?;
        let mut links = Vec::new();
        for (own, way) in
            [("from_guest", TcAttachType::Ingress), ("to_guest", TcAttachType::Egress)]
        {
            let program: &mut SchedClassifier =
                ebpf.program_mut(own).and_then(|it| it.try_into().ok()).expect("the object has it");
            program.load().map_err(|why| refused(&why))?;
            let attached = program.attach_with_options(
                name,
                way,
                TcAttachOptions::TcxOrder(LinkOrder::first()),
            );
            // Before Linux 6.6 a filter outlives its process, and goes on denying until the next run replaces it.
            let attached = attached.or_else(|_| {
                let _ = tc::qdisc_add_clsact(name);
                let _ = tc::qdisc_detach_program(name, way, own);
                program.attach_with_options(
                    name,
                    way,
                    TcAttachOptions::Netlink(NlOptions::default()),
                )
            });
            links.push(attached.and_then(|id| program.take_link(id)).map_err(|why| refused(&why))?);
        }
        let map = |name| match ebpf.map(name) {
            Some(Map::HashMap(it) | Map::RingBuf(it) | Map::Array(it)) => {
                it.fd().as_fd().try_clone_to_owned()
            }
            _ => unreachable!("the object has it"),
        };
        let programs = Self { links, socket: passing.try_clone()?, namespace: None };
        Ok((programs, [map("FLOWS")?, map("COPIES")?, map("DROPS")?, passing, replying]))
    }

    pub fn keepsakes(&self) -> io::Result<Vec<OwnedFd>> {
        self.links
            .iter()
            .filter_map(|link| link.fd().ok())
            .map(|fd| fd.try_clone_to_owned())
            .collect()
    }

    pub fn has_lost_its_tap(&self) -> bool {
        // The kernel gives no hardware address then, and an index of -1.
        let Ok(bound) = socket2::SockRef::from(&self.socket).local_addr() else { return false };
        // SAFETY: the storage is larger than the address of a packet socket, which it holds.
        unsafe { bound.as_ptr().cast::<libc::sockaddr_ll>().read().sll_ifindex == -1 }
    }
}

/// Before Linux 6.6 a filter is removed by its interface's number, which only its namespace knows.
impl Drop for Programs {
    fn drop(&mut self) {
        let links = std::mem::take(&mut self.links);
        let _ = within(self.namespace.as_ref(), || drop(links));
    }
}

/// A socket that sends whole frames on an interface, and receives none.
fn sender(index: u32, mark: u32) -> io::Result<OwnedFd> {
    let socket = Socket::new(Domain::PACKET, Type::RAW, None)?;
    socket.set_mark(mark)?;
    socket.set_nonblocking(true)?;
    // SAFETY: all zeros is a valid `sockaddr_ll`, and `from_raw` copies it.
    let address = unsafe {
        let raw = libc::sockaddr_ll {
            sll_family: libc::AF_PACKET as u16,
            sll_ifindex: index as i32,
            ..std::mem::zeroed()
        };
        LinkAddr::from_raw((&raw const raw).cast(), None)
    };
    bind(socket.as_raw_fd(), &address.expect("it is of that family"))?;
    Ok(socket.into())
}
