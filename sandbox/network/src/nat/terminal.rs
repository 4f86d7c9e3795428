//! The far end of one of the guest's TCP connections. Each has a stack of its own, whose one
//! address is the peer's, so that a packet costs the same however many there are.

use std::sync::LazyLock;

use porthole_abi::wire::network::Ends;
use smoltcp::iface::{Config, Interface, SocketHandle, SocketSet};
use smoltcp::phy::{self, Checksum, DeviceCapabilities, Medium};
use smoltcp::socket::tcp::{Socket, SocketBuffer};
use smoltcp::time::{Duration, Instant};
use smoltcp::wire::{HardwareAddress, IpCidr};

use super::MTU;
use super::link::Outlet;

const BUFFER_BYTES: usize = 256 << 10;
/// Each packet costs the guest an interrupt, so a bare acknowledgement waits for one that it can ride on.
pub const ACK_DELAY: std::time::Duration = std::time::Duration::from_millis(4);
/// A guest that has forgotten a connection answers this with a reset.
const KEEP_ALIVE: Duration = Duration::from_secs(60);

pub struct Terminal {
    interface: Interface,
    sockets: SocketSet<'static>,
    handle: SocketHandle,
}

fn now() -> Instant {
    static START: LazyLock<std::time::Instant> = LazyLock::new(std::time::Instant::now);
    Instant::from_micros(START.elapsed().as_micros() as i64)
}

impl Terminal {
    /// It waits for the guest's SYN.
    pub fn new(Ends { peer, .. }: Ends, outlet: &mut Outlet) -> Option<Self> {
        let mut config = Config::new(HardwareAddress::Ip);
        config.random_seed = porthole_schema::now_ns() as u64;
        let mut interface = Interface::new(config, &mut Device { packet: None, outlet }, now());
        let address =
            Some(smoltcp::wire::IpAddress::from(peer.ip())).filter(|it| it.is_unicast())?;
        interface.update_ip_addrs(|all| {
            all.extend([IpCidr::new(address, if peer.is_ipv4() { 32 } else { 128 })])
        });
        let buffer = || SocketBuffer::new(vec![0; BUFFER_BYTES]);
        let mut socket = Socket::new(buffer(), buffer());
        socket.set_nagle_enabled(false);
        socket.set_ack_delay(Some(ACK_DELAY.into()));
        socket.set_keep_alive(Some(KEEP_ALIVE));
        socket.listen(peer.port()).ok()?;
        let mut sockets = SocketSet::new(Vec::new());
        let handle = sockets.add(socket);
        Some(Self { interface, sockets, handle })
    }

    pub fn socket(&mut self) -> &mut Socket<'static> {
        self.sockets.get_mut(self.handle)
    }

    pub fn unread(&self) -> usize {
        self.sockets.get::<Socket>(self.handle).recv_queue()
    }

    pub fn receive(&mut self, packet: &[u8], outlet: &mut Outlet) {
        self.interface.poll_ingress_single(
            now(),
            &mut Device { packet: Some(packet), outlet },
            &mut self.sockets,
        );
    }

    pub fn transmit(&mut self, outlet: &mut Outlet) {
        self.interface.poll(now(), &mut Device { packet: None, outlet }, &mut self.sockets);
    }

    pub fn is_due(&mut self) -> bool {
        self.interface.poll_at(now(), &self.sockets).is_some_and(|at| at <= now())
    }
}

struct Device<'a> {
    packet: Option<&'a [u8]>,
    outlet: &'a mut Outlet,
}

struct Received<'a>(&'a [u8]);
struct Room<'a>(&'a mut Outlet);

impl phy::Device for Device<'_> {
    type RxToken<'a>
        = Received<'a>
    where
        Self: 'a;
    type TxToken<'a>
        = Room<'a>
    where
        Self: 'a;

    fn receive(&mut self, _: Instant) -> Option<(Received<'_>, Room<'_>)> {
        Some((Received(self.packet.take()?), Room(self.outlet)))
    }

    fn transmit(&mut self, _: Instant) -> Option<Room<'_>> {
        (!self.outlet.is_congested()).then_some(Room(self.outlet))
    }

    fn capabilities(&self) -> DeviceCapabilities {
        let mut capabilities = DeviceCapabilities::default();
        (capabilities.medium, capabilities.max_transmission_unit) = (Medium::Ip, MTU);
        // Nothing is damaged on its way through memory.
        capabilities.checksum.tcp = Checksum::Tx;
        capabilities
    }
}

impl phy::RxToken for Received<'_> {
    fn consume<R, F: FnOnce(&[u8]) -> R>(self, take: F) -> R {
        take(self.0)
    }
}

impl phy::TxToken for Room<'_> {
    fn consume<R, F: FnOnce(&mut [u8]) -> R>(self, length: usize, fill: F) -> R {
        self.0.add(length, fill)
    }
}
