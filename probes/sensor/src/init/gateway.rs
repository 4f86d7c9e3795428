//! Has the guest trust the host's gateway, and find it.

use std::fs;
use std::io::Write;
use std::os::fd::AsRawFd;

use anyhow::{Context, Result};
use nix::sys::socket::{
    AddressFamily, MsgFlags, SockFlag, SockProtocol, SockType, recv, send, socket,
};
use porthole_abi::wire::{Gateway, desk};

/// Where the usual systems have their certificates in one file.
const BUNDLES: [&str; 4] = [
    "/etc/ssl/certs/ca-certificates.crt",
    "/etc/pki/tls/certs/ca-bundle.crt",
    "/etc/ssl/ca-bundle.pem",
    "/etc/ssl/cert.pem",
];
const FRA_DST: u16 = 1;
const FRA_PRIORITY: u16 = 6;
const FRA_IP_PROTO: u16 = 22;
const FRA_DPORT_RANGE: u16 = 24;
const FR_ACT_TO_TBL: u8 = 1;
const OUTWARD_TABLE: u8 = 100;

/// Call it before any share is mounted, so that it writes only to the guest's own memory.
pub fn furnish(Gateway { authority, loopback_ports, rules_on_tools }: &Gateway) -> Result<()> {
    let of_system = BUNDLES.iter().find_map(|path| fs::read(path).ok()).unwrap_or_default();
    fs::write(desk::AUTHORITY, authority)?;
    fs::write(desk::CERTIFICATES, [&of_system[..], b"\n", authority.as_bytes()].concat())?;
    for mut bundle in BUNDLES.iter().filter_map(|it| fs::File::options().append(true).open(it).ok())
    {
        write!(bundle, "\n{authority}")?;
    }
    if *rules_on_tools {
        fs::write(desk::SIGN, "")?;
    }
    if !loopback_ports.is_empty() {
        lead_out(loopback_ports).context(
            "cannot lead the guest's loopback to the gateway; this kernel needs CONFIG_IP_MULTIPLE_TABLES",
        )?;
    }
    Ok(())
}

/// Routes these ports of 127.0.0.1 through the network card, ahead of the table of local addresses.
fn lead_out(ports: &[u16]) -> Result<()> {
    for setting in ["route_localnet", "accept_local"] {
        fs::write(format!("/proc/sys/net/ipv4/conf/eth0/{setting}"), "1")?;
    }
    let rule =
        |prefix, table| [libc::AF_INET as u8, prefix, 0, 0, table, 0, 0, FR_ACT_TO_TBL, 0, 0, 0, 0];
    let card = nix::net::if_::if_nametoindex(super::network::NAME)?.to_ne_bytes();
    let route = [
        libc::AF_INET as u8,
        0,
        0,
        0,
        OUTWARD_TABLE,
        libc::RTPROT_BOOT,
        libc::RT_SCOPE_LINK,
        libc::RTN_UNICAST,
        0,
        0,
        0,
        0,
    ];
    ask(libc::RTM_NEWROUTE, route, &[(libc::RTA_OIF, &card)])?;
    for port in ports {
        let (first, range) = (1_u32.to_ne_bytes(), [port.to_ne_bytes(); 2].concat());
        let terms: [(u16, &[u8]); 4] = [
            (FRA_PRIORITY, &first),
            (FRA_DST, &[127, 0, 0, 1]),
            (FRA_IP_PROTO, &[libc::IPPROTO_TCP as u8]),
            (FRA_DPORT_RANGE, &range),
        ];
        ask(libc::RTM_NEWRULE, rule(32, OUTWARD_TABLE), &terms)?;
    }
    let local = rule(0, libc::RT_TABLE_LOCAL);
    ask(libc::RTM_NEWRULE, local, &[(FRA_PRIORITY, &2_u32.to_ne_bytes())])?;
    ask(libc::RTM_DELRULE, local, &[(FRA_PRIORITY, &0_u32.to_ne_bytes())])
}

/// One request to the kernel's routing, by netlink.
fn ask(kind: u16, head: [u8; 12], attributes: &[(u16, &[u8])]) -> Result<()> {
    let creates = if kind == libc::RTM_DELRULE { 0 } else { libc::NLM_F_CREATE };
    let flags = (libc::NLM_F_REQUEST | libc::NLM_F_ACK | creates) as u16;
    let mut message =
        [&[0; 4][..], &kind.to_ne_bytes(), &flags.to_ne_bytes(), &[0; 8], &head].concat();
    for (kind, value) in attributes {
        message.extend(
            [&(4 + value.len() as u16).to_ne_bytes(), &kind.to_ne_bytes(), *value].concat(),
        );
        message.resize(message.len().next_multiple_of(4), 0);
    }
    let length = message.len() as u32;
    message[..4].copy_from_slice(&length.to_ne_bytes());
    let kernel = socket(
        AddressFamily::Netlink,
        SockType::Raw,
        SockFlag::SOCK_CLOEXEC,
        SockProtocol::NetlinkRoute,
    )?;
    send(kernel.as_raw_fd(), &message, MsgFlags::empty())?;
    // Four words of header, and then the error.
    let mut answer = [0_i32; 5];
    recv(kernel.as_raw_fd(), bytemuck::cast_slice_mut(&mut answer), MsgFlags::empty())?;
    if answer[4] == 0 { Ok(()) } else { Err(nix::Error::from_raw(-answer[4]).into()) }
}
