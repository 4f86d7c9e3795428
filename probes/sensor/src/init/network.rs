//! The guest's interfaces and routes.

use std::fs;
use std::net::{IpAddr, Ipv4Addr};
use std::os::fd::{AsRawFd, OwnedFd};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use nix::sys::socket::{AddressFamily, SockFlag, SockType, socket};
use porthole_abi::wire::Interface;

pub const NAME: &str = "eth0";
const LINGER: Duration = Duration::from_secs(5);

/// `struct in6_rtmsg`, whose fields the libc crate hides.
#[derive(Default)]
#[repr(C)]
struct RouteV6 {
    destination: [u8; 16],
    source: [u8; 16],
    gateway: [u8; 16],
    kind: u32,
    prefix_lengths: [u16; 2],
    metric: u32,
    info: u64,
    flags: u32,
    index: u32,
}

struct Control(OwnedFd);

impl Control {
    fn new(family: AddressFamily) -> Result<Self> {
        Ok(Self(socket(family, SockType::Datagram, SockFlag::SOCK_CLOEXEC, None)?))
    }

    fn ask<T>(&self, request: libc::c_ulong, argument: &T) -> Result<()> {
        // SAFETY: each caller gives the struct that its request reads.
        nix::Error::result(unsafe { libc::ioctl(self.0.as_raw_fd(), request, argument) })?;
        Ok(())
    }

    fn set(
        &self,
        name: &str,
        request: libc::c_ulong,
        ifr_ifru: libc::__c_anonymous_ifr_ifru,
    ) -> Result<()> {
        let mut ifr_name = [0; libc::IFNAMSIZ];
        ifr_name[..name.len()].copy_from_slice(bytemuck::cast_slice(name.as_bytes()));
        self.ask(request, &libc::ifreq { ifr_name, ifr_ifru })
    }

    fn raise(&self, name: &str, flags: i32) -> Result<()> {
        self.set(
            name,
            libc::SIOCSIFFLAGS,
            libc::__c_anonymous_ifr_ifru { ifru_flags: (libc::IFF_UP | flags) as i16 },
        )
    }
}

fn sockaddr(ip: Ipv4Addr) -> libc::sockaddr {
    let mut sa_data = [0; 14];
    sa_data[2..6].copy_from_slice(bytemuck::cast_slice(&ip.octets()));
    libc::sockaddr { sa_family: libc::AF_INET as u16, sa_data }
}

pub fn raise_loopback() -> Result<()> {
    Control::new(AddressFamily::Inet)?.raise("lo", 0)
}

pub fn connect(interface: &Interface) -> Result<()> {
    let index = nix::net::if_::if_nametoindex(NAME).context("this kernel needs virtio_net")?;
    // Its addresses are given, so it neither asks for any nor waits to test them.
    for setting in ["all/accept_dad", "eth0/accept_dad", "eth0/accept_ra"] {
        let _ = fs::write(format!("/proc/sys/net/ipv6/conf/{setting}"), "0");
    }
    let (four, six) = (Control::new(AddressFamily::Inet)?, || Control::new(AddressFamily::Inet6));
    four.raise(NAME, if interface.has_neighbours { libc::IFF_MULTICAST } else { libc::IFF_NOARP })?;
    for &(address, prefix) in &interface.addresses {
        match address {
            IpAddr::V4(ip) => {
                let mask = Ipv4Addr::from_bits(u32::MAX.unbounded_shl(32 - u32::from(prefix)));
                for (request, ip) in [(libc::SIOCSIFADDR, ip), (libc::SIOCSIFNETMASK, mask)] {
                    four.set(
                        NAME,
                        request,
                        libc::__c_anonymous_ifr_ifru { ifru_addr: sockaddr(ip) },
                    )?;
                }
            }
            IpAddr::V6(ip) => {
                let ifr6_addr = libc::in6_addr { s6_addr: ip.octets() };
                six()?.ask(
                    libc::SIOCSIFADDR,
                    &libc::in6_ifreq {
                        ifr6_addr,
                        ifr6_prefixlen: prefix.into(),
                        ifr6_ifindex: index as i32,
                    },
                )?;
            }
        }
    }
    let flags = libc::RTF_UP | libc::RTF_GATEWAY;
    for gateway in &interface.gateways {
        match gateway {
            IpAddr::V4(ip) => {
                let (any, rt_gateway) = (sockaddr(Ipv4Addr::UNSPECIFIED), sockaddr(*ip));
                // SAFETY: all zeros is a valid `rtentry`.
                let empty = unsafe { std::mem::zeroed() };
                four.ask(
                    libc::SIOCADDRT,
                    &libc::rtentry {
                        rt_dst: any,
                        rt_genmask: any,
                        rt_gateway,
                        rt_flags: flags,
                        ..empty
                    },
                )?;
            }
            IpAddr::V6(ip) => {
                six()?.ask(
                    libc::SIOCADDRT,
                    &RouteV6 {
                        gateway: ip.octets(),
                        flags: flags.into(),
                        index,
                        ..RouteV6::default()
                    },
                )?;
            }
        }
    }
    if let Some(resolver) = interface.resolver {
        // An image may have a link there.
        let _ = fs::remove_file("/etc/resolv.conf");
        fs::create_dir_all("/etc")?;
        fs::write("/etc/resolv.conf", format!("nameserver {resolver}\n"))?;
    }
    Ok(())
}

/// A program can end while its kernel still has bytes to send, and the guest is about to stop.
pub fn await_delivery() {
    const LISTENING: &str = "0A";
    let is_sending = |line: &str| match Vec::from_iter(line.split_whitespace())[..] {
        [_, _, _, state, queues, ..] => state != LISTENING && !queues.starts_with("00000000:"),
        _ => false,
    };
    let has_unsent =
        |table| fs::read_to_string(table).is_ok_and(|it| it.lines().skip(1).any(is_sending));
    let start = Instant::now();
    while start.elapsed() < LINGER
        && ["/proc/net/tcp", "/proc/net/tcp6"].into_iter().any(has_unsent)
    {
        std::thread::sleep(Duration::from_millis(10));
    }
}
