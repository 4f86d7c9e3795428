//! What each kind of message becomes.

use porthole_abi::slot;
use porthole_abi::wire::What;
use prost::Message;

use super::calls::{self, Use};
use super::execs::Attempt;
use super::messages::{
    Addressed, Chroot, Cloned, ContainerStart, Context, Dup, Exit, Loaded, Named, NewSocket,
    Outcome, Raw, Write, kind,
};
use super::processes::Actor;
use super::{Error, Trace, addresses, files, sockets};

/// Every `CLONE_NEW` flag.
const NEW_NAMESPACES: u64 = 0x7e02_0080;
const CLONE_NUMBER: u32 = 56;

impl Trace {
    pub(super) fn lifecycle(
        &mut self,
        kind: u16,
        body: &[u8],
        actor: Actor,
        context: &Context,
        batch: &mut Vec<u8>,
    ) -> Result<(), Error> {
        let process = self.processes.of(context, true, actor.ts, batch).0;
        match kind {
            kind::CONTAINER_START => {
                let start = ContainerStart::decode(body)?;
                if start.has_terminal {
                    process.give_terminal();
                }
                Attempt::new(actor, context, process.streams).begin_container(&start, batch);
            }
            kind::LOADED => {
                let attempt = Attempt::new(actor, context, process.streams);
                self.execs.loaded(attempt, &Loaded::decode(body)?, batch);
            }
            kind::CLONE => {
                let child = Cloned::decode(body)?;
                if child.pid != actor.pid {
                    let parent = process.clone();
                    self.processes.fork(parent, &child, actor.ts, batch);
                }
                if child.flags & NEW_NAMESPACES != 0 {
                    let args = [child.flags as i64, 0, 0, 0, 0, 0];
                    let outcome = Outcome { result: child.pid.into(), code: 0 };
                    actor.report(syscall(CLONE_NUMBER, args, outcome), batch);
                }
            }
            kind::PROCESS_EXIT => {
                let status = Exit::decode(body)?.status;
                self.execs.give_up(|it| it.serial == actor.serial, batch);
                self.sockets.give_up(|it| it.serial == actor.serial, batch);
                self.processes.forget(context);
                actor.report(What::Ended { status }, batch);
            }
            kind::THREAD_EXIT
                if actor.pid == 1 && (actor.thread == 1 || self.first_end.is_some()) =>
            {
                self.first_end = Some((actor, Exit::decode(body)?.status));
            }
            _ => {}
        }
        Ok(())
    }

    pub(super) fn raw(
        &mut self,
        call: &Raw,
        outcome: Option<Outcome>,
        actor: Actor,
        context: &Context,
        batch: &mut Vec<u8>,
    ) {
        let usage = calls::use_of(call.number);
        let Some(outcome) = outcome else {
            self.execs.give_up(|it| it.is_thread(actor), batch);
            if let Some(Use::Exec) = usage {
                let streams = self.processes.of(context, true, actor.ts, batch).0.streams;
                self.execs.entered(Attempt::new(actor, context, streams), batch);
            }
            return;
        };
        let fd = call.first as i32;
        match usage {
            Some(Use::Exec) => self.execs.returned(actor, outcome.errno(), batch),
            Some(Use::Fchdir) => {
                files::chdir(actor, &context.cwd, (call.number, &[]), outcome, batch)
            }
            Some(Use::File(op, flags, mode)) => {
                files::nameless(actor, (op, flags, mode), call, outcome, batch)
            }
            Some(Use::Sends) => {
                if let Some(errno) = sockets::shown_by_send(outcome) {
                    self.sockets.shown(actor, fd, errno, batch);
                }
            }
            Some(Use::AsksPeer) if outcome.code == 0 => self.sockets.shown(actor, fd, 0, batch),
            _ => {}
        }
        if calls::is_notable(call.number) {
            actor.report(syscall(call.number, call.args(), outcome), batch);
        }
    }

    pub(super) fn call(
        &mut self,
        (kind, body): (u16, &[u8]),
        outcome: Outcome,
        (actor, context): (Actor, &Context),
        now: u64,
        batch: &mut Vec<u8>,
    ) -> Result<(), Error> {
        let (process, sockets) =
            (self.processes.of(context, true, actor.ts, batch).0, &mut self.sockets);
        match (kind, outcome.fd()) {
            (kind::OPEN, fd) => {
                let file = files::open(actor, &context.cwd, &Named::decode(body)?, outcome, batch);
                if let Some(fd) = fd {
                    process.has_file(fd, file.bytes().unwrap_or_default().0);
                }
            }
            (kind::CHDIR, _) => {
                let call = Named::decode(body)?;
                files::chdir(actor, &context.cwd, (call.number, &call.name), outcome, batch);
            }
            (kind::CHROOT, _) => files::chroot(actor, &Chroot::decode(body)?, outcome, batch),
            (kind::SOCKET, fd) => {
                let call = NewSocket::decode(body)?;
                if addresses::is_raw(&call) {
                    let args = [call.family, call.style, call.protocol, 0, 0, 0].map(i64::from);
                    actor.report(syscall(call.number, args, outcome), batch);
                }
                if let Some(fd) = fd {
                    sockets.made((actor, process), fd, addresses::protocol(&call), batch);
                }
            }
            (kind::SOCKETPAIR, Some(_)) => {
                let call = NewSocket::decode(body)?;
                for fd in [call.one_end, call.other_end] {
                    sockets.made((actor, &mut *process), fd, addresses::protocol(&call), batch);
                }
            }
            (kind::CONNECT, _) => {
                let call = Addressed::decode(body)?;
                sockets.connected((actor, process), (&call, outcome.errno()), now, batch);
            }
            (kind::BIND, Some(_)) => sockets.bound(process, &Addressed::decode(body)?),
            (kind::ACCEPT, Some(fd)) => {
                sockets.accepted((actor, process), &Addressed::decode(body)?, fd, batch)
            }
            (kind::DUP, Some(fd)) => {
                sockets.duplicated((actor, process), &Dup::decode(body)?, fd, batch)
            }
            (kind::WRITE, _) => sockets.written(&Write::decode(body)?.fd_path, outcome, batch),
            _ => {}
        }
        Ok(())
    }
}

fn syscall(number: u32, args: [i64; 6], outcome: Outcome) -> What<'static> {
    let result = if outcome.code == 0 { outcome.result } else { -i64::from(outcome.errno()) };
    let slot = slot::of(number, false);
    What::Syscall { slot, args, result: Some(result), compat: false, detail: None }
}
