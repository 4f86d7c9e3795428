//! A network namespace with a tap, a resolver and some hosts, which note all that reaches them.

use std::io::{Read, Write};
use std::net::{IpAddr, SocketAddr, TcpListener, TcpStream, UdpSocket};
use std::process::Command;
use std::sync::{Arc, Mutex};
use std::thread::spawn;

use simple_dns::rdata::RData;
use simple_dns::{CLASS, Packet, PacketFlag, QTYPE, RCODE, ResourceRecord, TYPE};

use crate::lab::succeed;

pub const TAP: &str = "tap:tap0,ip=10.9.0.2/24,gw=10.9.0.1,ip=fd09::2/64,gw=fd09::1,dns=192.0.2.53";
const SET_UP: &str = "
    ip link set lo up
    for address in 192.0.2.10 192.0.2.11 192.0.2.53 10.77.0.1 2001:db8::10 2001:db8::11; do ip address add $address dev lo; done
    ip tuntap add tap0 mode tap
    ip address add 10.9.0.1/24 dev tap0
    ip address add fd09::1/64 dev tap0 nodad
    ip link set tap0 up";
const DOWNLOAD_BYTES: usize = 3_000_000;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Arrival {
    pub protocol: &'static str,
    pub to: SocketAddr,
    pub bytes: usize,
}

#[derive(Clone, Default)]
pub struct World {
    arrivals: Arc<Mutex<Vec<Arrival>>>,
    names: Arc<Mutex<Vec<String>>>,
}

/// The namespace is that of the thread which runs `test`, and of what it starts.
pub fn within(test: impl FnOnce(&World) + Send) {
    let inside = || {
        nix::sched::unshare(nix::sched::CloneFlags::CLONE_NEWNET).unwrap();
        succeed(Command::new("sh").args(["-ec", SET_UP]));
        let world = World::default();
        world.serve();
        test(&world);
    };
    std::thread::scope(|scope| drop(scope.spawn(inside)));
}

impl World {
    pub fn arrivals(&self) -> Vec<Arrival> {
        self.arrivals.lock().unwrap().clone()
    }

    pub fn names(&self) -> Vec<String> {
        self.names.lock().unwrap().clone()
    }

    fn on_tcp(&self, address: &str, talk: fn(&Self, TcpStream)) {
        let (listener, world) = (TcpListener::bind(address).unwrap(), self.clone());
        spawn(move || {
            for stream in listener.incoming().flatten() {
                let world = world.clone();
                spawn(move || talk(&world, stream));
            }
        });
    }

    fn on_udp(&self, address: &str, reply: fn(&Self, SocketAddr, &[u8]) -> Option<Vec<u8>>) {
        let (socket, world, mut room) =
            (UdpSocket::bind(address).unwrap(), self.clone(), vec![0; 1 << 16]);
        spawn(move || {
            while let Ok((length, from)) = socket.recv_from(&mut room) {
                reply(&world, socket.local_addr().unwrap(), &room[..length])
                    .map(|it| socket.send_to(&it, from));
            }
        });
    }

    fn serve(&self) {
        for port in [80, 81, 443] {
            self.on_tcp(&format!("[::]:{port}"), |world, mut stream| {
                let (own, mut bytes) = (stream.local_addr().unwrap(), Vec::new());
                let _ = stream.read_to_end(&mut bytes);
                let to = (own.ip().to_canonical(), own.port()).into();
                world.arrivals.lock().unwrap().push(Arrival {
                    protocol: "tcp",
                    to,
                    bytes: bytes.len(),
                });
                let _ = stream.write_all(&if bytes == b"download" {
                    vec![7; DOWNLOAD_BYTES]
                } else {
                    bytes.repeat(2)
                });
            });
        }
        self.on_tcp("192.0.2.10:83", |_, mut stream| {
            let _ = stream.read_exact(&mut [0]).and_then(|()| stream.write_all(&[7; 200_000]));
            // Once all of that has left.
            std::thread::sleep(std::time::Duration::from_millis(500));
            let at_once = nix::libc::linger { l_onoff: 1, l_linger: 0 };
            nix::sys::socket::setsockopt(&stream, nix::sys::socket::sockopt::Linger, &at_once)
                .unwrap();
        });
        for address in [
            "192.0.2.10:9000",
            "192.0.2.11:9000",
            "[2001:db8::10]:9000",
            "[2001:db8::11]:9000",
            "192.0.2.11:53",
        ] {
            self.on_udp(address, |world, to, bytes| {
                world.arrivals.lock().unwrap().push(Arrival {
                    protocol: "udp",
                    to,
                    bytes: bytes.len(),
                });
                Some(b"got it".to_vec())
            });
        }
        self.on_udp("192.0.2.53:53", |world, _, query| world.resolve(query, 512));
        self.on_tcp("192.0.2.53:53", |world, mut stream| {
            let mut length = [0; 2];
            while stream.read_exact(&mut length).is_ok() {
                let mut query = vec![0; u16::from_be_bytes(length).into()];
                if let Some(reply) =
                    stream.read_exact(&mut query).ok().and_then(|()| world.resolve(&query, 1 << 16))
                {
                    let _ = stream
                        .write_all(&[&(reply.len() as u16).to_be_bytes()[..], &reply].concat());
                }
            }
        });
    }

    /// Every answer has a time to live of zero.
    fn resolve(&self, query: &[u8], room: usize) -> Option<Vec<u8>> {
        let mut reply = Packet::parse(query).ok()?.into_reply();
        let question = reply.questions[0].clone();
        self.names.lock().unwrap().push(question.qname.to_string());
        let addresses = match question.qname.to_string().as_str() {
            "api.test" => vec!["192.0.2.10".to_owned(), "2001:db8::10".to_owned()],
            "inside.test" => vec!["10.77.0.1".to_owned()],
            "many.test" => (1..=60).map(|last| format!("10.77.1.{last}")).collect(),
            "silent.test" => return None,
            _ => Vec::new(),
        };
        reply.set_flags(PacketFlag::RECURSION_AVAILABLE);
        *reply.rcode_mut() = if addresses.is_empty() { RCODE::NameError } else { RCODE::NoError };
        for address in addresses {
            let data = match (address.parse().unwrap(), question.qtype) {
                (IpAddr::V4(ip), QTYPE::TYPE(TYPE::A)) => RData::A(ip.into()),
                (IpAddr::V6(ip), QTYPE::TYPE(TYPE::AAAA)) => RData::AAAA(ip.into()),
                _ => continue,
            };
            reply.answers.push(ResourceRecord::new(question.qname.clone(), CLASS::IN, 0, data));
        }
        if reply.build_bytes_vec_compressed().ok()?.len() > room {
            reply.answers.clear();
            reply.set_flags(PacketFlag::TRUNCATION);
        }
        reply.build_bytes_vec_compressed().ok()
    }
}
