//! A guest whose sensor is a service. Its sensor can come and go, and the host's witness goes on.

mod link;

use std::os::fd::AsFd;
use std::os::unix::fs::MetadataExt;
use std::time::{Duration, Instant};

use nix::poll::{PollFd, PollFlags, poll};
use porthole_abi::wire::Hello;
use porthole_guest::{Call, Channel, Ring, Switchboard};
use rustix::process::{Pid, PidfdFlags, pidfd_open};

use super::Attachment;
use super::news::{Inbox, News, STEP};
use super::session::Outside;
use crate::Error;
use crate::vmm::{WatchedVmm, Watcher};
use link::Link;

/// The host sees a flow settle before the guest does.
pub const REPORT_LAG_NS: i64 = 1_000_000_000;
const EXAMINATION: Duration = Duration::from_secs(15);

/// What outlasts one session of a guest.
struct Exchange<'a> {
    channel: &'a Channel,
    switchboard: Switchboard,
    inbox: Inbox,
    vmm: Option<std::os::fd::OwnedFd>,
    /// One that ended a session, and begins the next.
    waiting: Option<Box<Call>>,
}

impl<'a> Exchange<'a> {
    fn open(channel: &'a Channel, vmm: Option<u32>) -> Result<Self, Error> {
        let open = |pid: u32| {
            let opened = Pid::from_raw(pid as i32)
                .filter(|_| pid != std::process::id())
                .and_then(|it| pidfd_open(it, PidfdFlags::empty()).ok());
            opened.ok_or_else(|| {
                Error::Request(format!("cannot watch the VMM: there is no process {pid}"))
            })
        };
        let owner = vmm
            .and_then(|pid| Some(std::fs::metadata(format!("/proc/{pid}")).ok()?.uid()))
            .filter(|&uid| uid != 0);
        let (vmm, inbox) = (vmm.map(open).transpose()?, Inbox::new());
        let sender = inbox.sender.clone();
        let switchboard = Switchboard::open(channel, owner, move |ring| {
            drop(sender.send(vec![News::Ring(ring)]))
        })?;
        Ok(Self { channel, switchboard, inbox, vmm, waiting: None })
    }

    fn has_vmm_exited(&self) -> bool {
        self.vmm
            .as_ref()
            .is_some_and(|it| poll(&mut [PollFd::new(it.as_fd(), PollFlags::POLLIN)], 0u8) == Ok(1))
    }
}

/// What its sensor says of itself. Nothing is taken from it.
pub fn examine_guest(channel: &Channel) -> Result<Hello, Error> {
    let (exchange, start) = (Exchange::open(channel, None)?, Instant::now());
    while start.elapsed() < EXAMINATION {
        match exchange.inbox.next(STEP) {
            Some(News::Ring(Ring::Call(call))) => return Ok(call.hello.clone()),
            Some(News::Ring(Ring::Trouble(why) | Ring::Gone(why))) => {
                return Err(Error::Request(why));
            }
            _ => {}
        }
    }
    Err(Error::Request(channel.why_silent()))
}

impl Attachment<'_> {
    pub fn follow_guest(&self, channel: &Channel) -> Result<(), Error> {
        let (options, mut network) = (self.options, None);
        let mut exchange = Exchange::open(channel, options.vmm)?;
        exchange.inbox.wake_on(&self.interrupts);
        exchange.inbox.commons = self.server.map(|it| it.0.clone());
        let socket = if let Channel::Vsock(path) | Channel::Serial(path) = channel {
            Some(&**path)
        } else {
            None
        };
        for round in 0.. {
            let watch = |pid| {
                let watcher = Watcher::start(options.recording.hooks, Some(pid), &self.waiter());
                watcher.as_ref().err().into_iter().for_each(|why| {
                    (self.note)(&format!("what the VMM does is not watched: {why}"))
                });
                WatchedVmm::foreign(pid, socket, options.tap.is_some(), Some(watcher))
            };
            let vmm = options.vmm.map(watch);
            // The last session's programs stay on the tap until these are there.
            drop(std::mem::replace(&mut network, options.watch_tap()?));
            let outcome = self.session(
                Outside { network: network.as_mut(), vmm, ..Outside::default() },
                |scene| {
                    let what =
                        format!("session {} waits for the sensor on {channel}", scene.session);
                    if round == 0 {
                        (self.ready)(&what)
                    } else {
                        (self.note)(&what)
                    }
                    Link::new(self, scene, &mut exchange).follow()
                },
            )?;
            (self.report)(outcome);
            if exchange.waiting.is_none() || self.is_asked_to_end() {
                break;
            }
        }
        Ok(())
    }
}
