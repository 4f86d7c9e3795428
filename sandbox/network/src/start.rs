//! Starts a guest's network, and ends it.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::net::{IpAddr, Shutdown, SocketAddr};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::process::Child;

use command_fds::{CommandFdExt, FdMapping};
use porthole_abi::wire::network::Report;
use porthole_abi::wire::{self, FrameReader, FrameWriter, Interface};
use porthole_policy::Egress;

use crate::process::{FIRST_DESCRIPTOR, Kind, SUBCOMMAND, Settings};
use crate::{Diverted, Error, Net, TapOptions, dns, nat, tap};

pub struct Network {
    pub interface: Interface,
    pub plug: Plug,
    pub judge: Child,
    pub is_passive: bool,
    reports: Option<FrameReader<UnixStream>>,
    control: UnixStream,
    programs: Option<tap::Programs>,
}

/// What the VMM is given.
pub struct Plug {
    /// A tap, or else a stream of frames that each have their length before them.
    pub link: OwnedFd,
    pub is_tap: bool,
    pub mac: [u8; 6],
    pub mtu: Option<usize>,
    /// While any process has these, the programs stay on the tap. So they outlast the guest, whatever dies first.
    pub keepsakes: Vec<OwnedFd>,
}

impl Network {
    /// The judge dies with the calling thread.
    pub fn start(net: &Net, egress: &Egress) -> Result<Option<Self>, Error> {
        match net {
            Net::None => Ok(None),
            Net::Nat => Self::nat(egress, None).map(Some),
            Net::Tap(options) => Self::tap(options, egress).map(Some),
        }
    }

    /// `gateway` has the socket on which its connections are handed over.
    pub fn nat(egress: &Egress, gateway: Option<(Diverted, OwnedFd)>) -> Result<Self, Error> {
        let (diverted, door) = gateway.unzip();
        let read =
            |path| String::from_utf8_lossy(&std::fs::read(path).unwrap_or_default()).into_owned();
        let kind = match egress.resolver {
            Some(resolver) => {
                Kind::Nat { resolvers: vec![resolver], hosts: String::new(), diverted }
            }
            None => {
                let (config, _) =
                    resolv_conf::Config::parse_with_errors(read("/etc/resolv.conf").as_bytes());
                let resolvers = config
                    .get_nameservers_or_local()
                    .into_iter()
                    .map(|it| (IpAddr::from(it), dns::PORT).into());
                Kind::Nat { resolvers: resolvers.collect(), hosts: read("/etc/hosts"), diverted }
            }
        };
        let (ours, theirs) = UnixStream::pair()?;
        for end in [&ours, &theirs] {
            socket2::SockRef::from(end).set_send_buffer_size(nat::LINK_BUFFER)?;
        }
        let plug = Plug {
            link: theirs.into(),
            is_tap: false,
            mac: nat::GUEST_MAC,
            mtu: Some(nat::MTU),
            keepsakes: Vec::new(),
        };
        Self::with_judge(
            Settings { egress: egress.clone(), kind },
            [ours.into()].into_iter().chain(door).collect(),
            nat::interface(),
            plug,
            None,
        )
    }

    fn tap(options: &TapOptions, egress: &Egress) -> Result<Self, Error> {
        let resolver =
            options.resolver.map(|ip| SocketAddr::from((ip, dns::PORT))).or(egress.resolver);
        match resolver {
            None if egress.has_names() => {
                return Err(Error::Request(
                    "names are allowed, and the tap has no resolver; add `,dns=IP` to --net".into(),
                ));
            }
            Some(resolver) if resolver.port() != dns::PORT => {
                return Err(Error::Request(format!(
                    "on a tap the resolver is on port 53, and {resolver} is not"
                )));
            }
            _ => {}
        }
        let link = tap::open(&options.name)?;
        let (programs, passed) = tap::Programs::attach(&options.name, None, false)?;
        // The same in each run, so that its neighbours' caches stay true.
        let mut hasher = DefaultHasher::new();
        (&options.name, &options.addresses).hash(&mut hasher);
        let [a, b, c, d, e, ..] = hasher.finish().to_le_bytes();
        let plug = Plug {
            link,
            is_tap: true,
            mac: [2, a, b, c, d, e],
            mtu: None,
            keepsakes: programs.keepsakes()?,
        };
        let interface = Interface {
            addresses: options.addresses.iter().map(|it| (it.addr(), it.prefix_len())).collect(),
            gateways: options.gateways.clone(),
            resolver: resolver.map(|it| it.ip()),
            has_neighbours: true,
        };
        let own = options.addresses.iter().map(ipnet::IpNet::addr).collect();
        let settings = Settings {
            egress: egress.clone(),
            kind: Kind::Tap { resolver, own, is_passive: false },
        };
        Self::with_judge(settings, passed.into(), interface, plug, Some(programs))
    }

    /// Watches an interface that somebody else's guest is behind. With no `egress` it drops nothing.
    pub fn on_interface(
        name: &str,
        namespace: Option<&Path>,
        egress: Option<&Egress>,
    ) -> Result<Self, Error> {
        let resolver = egress.and_then(|it| it.resolver);
        if egress.is_some_and(Egress::has_names) && resolver.is_none_or(|it| it.port() != dns::PORT)
        {
            return Err(Error::Request(
                "names are allowed, so [egress] must give the guest's `resolver`, on port 53"
                    .into(),
            ));
        }
        let (programs, passed) = tap::Programs::attach(name, namespace, egress.is_none())?;
        let plug = Plug {
            link: passed[0].try_clone()?,
            is_tap: true,
            mac: [0; 6],
            mtu: None,
            keepsakes: Vec::new(),
        };
        let settings = Settings {
            egress: egress.cloned().unwrap_or_default(),
            kind: Kind::Tap { resolver, own: Vec::new(), is_passive: egress.is_none() },
        };
        Self::with_judge(settings, passed.into(), nat::interface(), plug, Some(programs))
    }

    fn with_judge(
        settings: Settings,
        passed: Vec<OwnedFd>,
        interface: Interface,
        plug: Plug,
        programs: Option<tap::Programs>,
    ) -> Result<Self, Error> {
        let (control, theirs) = UnixStream::pair()?;
        let mut command = porthole_confine::helper(SUBCOMMAND);
        let passed = passed
            .into_iter()
            .zip(FIRST_DESCRIPTOR..)
            .map(|(parent_fd, child_fd)| FdMapping { parent_fd, child_fd });
        command
            .stdin(OwnedFd::from(theirs))
            .fd_mappings(passed.collect())
            .expect("each has its own number");
        let is_passive = matches!(settings.kind, Kind::Tap { is_passive: true, .. });
        let judge = porthole_confine::spawn_bound(command)?;
        let mut network =
            Self { interface, plug, judge, is_passive, reports: None, control, programs };
        let mut reports = FrameReader::new(network.control.try_clone()?);
        FrameWriter::new(network.control.try_clone()?)
            .send(&settings)
            .and_then(|()| reports.receive::<Vec<Report>>())
            .map_err(|why| Error::Machine(format!("its judge did not start: {why}")))?;
        network.reports = Some(reports);
        Ok(network)
    }

    /// Each call of what it gives waits for the next reports. Only one caller gets it.
    pub fn take_reports(
        &mut self,
    ) -> Option<impl FnMut() -> Result<Vec<Report>, wire::Error> + Send + use<>> {
        let mut reports = self.reports.take()?;
        Some(move || reports.receive())
    }

    pub fn has_lost_its_tap(&self) -> bool {
        self.programs.as_ref().is_some_and(tap::Programs::has_lost_its_tap)
    }

    /// The guest has gone. The judge delivers what it had sent, reports the rest, and hangs up.
    pub fn finish(&self) {
        let _ = self.control.shutdown(Shutdown::Write);
    }
}

impl Drop for Network {
    fn drop(&mut self) {
        let _ = self.judge.kill();
        let _ = self.judge.wait();
    }
}
