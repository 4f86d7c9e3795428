//! The rows of what the host sees of a guest's network.

use std::borrow::Cow;

use porthole_abi::wire::network::{Attempt, Lookup, Report, Ruling, Seen};
use porthole_schema::tables::{Connection, Dns, Gap, Traffic};
use porthole_schema::{Origin, Rows, SessionId, Witness};

use crate::Pairing;
use crate::pairing::Unclaimed;
use crate::rows::{ROW_BYTES, protocol, socket_op};

fn verdict(ruling: &Ruling) -> &'static str {
    if ruling.is_denied { "denied" } else { "allowed" }
}

impl Pairing {
    /// Adds a report's row, and gives about how many bytes it takes.
    pub fn add(
        &mut self,
        session: &SessionId,
        Report { ts, seen }: &Report,
        rows: &mut Rows,
    ) -> usize {
        let origin = Origin::at(*ts, Witness::Host);
        match seen {
            Seen::Attempt(attempt) => {
                if !attempt.is_hello {
                    self.host_reports(*ts, attempt);
                }
                add_attempt(attempt, &session.flow(self.key_of_hosts(attempt.flow)), origin, rows);
            }
            &Seen::Traffic { flow, bytes_out, bytes_in, closed } => {
                let [bytes_out, bytes_in] =
                    [bytes_out, bytes_in].map(|it| it.min(i64::MAX as u64) as i64);
                let flow_id = &session.flow(self.key_of_hosts(flow));
                rows.push(origin, Traffic { flow_id, bytes_out, bytes_in, closed });
            }
            Seen::Lookup(Lookup { flow, name, record_type, answers, outcome, ruling }) => {
                answers
                    .iter()
                    .filter_map(|answer| answer.parse().ok())
                    .for_each(|ip| self.resolved(name, ip));
                let row = Dns {
                    name,
                    record_type,
                    answers: &Vec::from_iter(answers.iter().map(Cow::from)),
                    outcome,
                    verdict: verdict(ruling),
                    reason: ruling.reason.as_deref(),
                    flow_id: &session.flow(self.key_of_hosts(*flow)),
                };
                rows.push(origin, row);
                return ROW_BYTES + name.len() + answers.iter().map(String::len).sum::<usize>();
            }
            Seen::Dropped { reason, count } | Seen::Unread { reason, count } => {
                let fate =
                    if let Seen::Dropped { .. } = seen { "were dropped" } else { "passed unread" };
                let (reason, lost) =
                    (&format!("packets {fate}: {reason}"), i64::try_from(*count).ok());
                rows.push(
                    origin,
                    Gap { kind: "unwatched", reason, source: "network", lost, ..Gap::default() },
                );
            }
        }
        ROW_BYTES
    }

    /// Adds a gap for each flow that the guest has left out of its account.
    pub fn add_disagreements(
        &mut self,
        session: &SessionId,
        ended_at: i64,
        rows: &mut Rows,
    ) -> usize {
        let overdue = self.overdue(ended_at);
        for Unclaimed { ts, key, attempt: Attempt { ends, .. }, .. } in &overdue {
            let gap = Gap {
                kind: "lost",
                reason: &format!(
                    "the guest did not report {} to {}",
                    protocol(ends.protocol),
                    ends.peer
                ),
                source: "connections",
                lost: Some(1),
                until: None,
                flow_id: Some(&session.flow(*key)),
            };
            rows.push(Origin::at(*ts, Witness::Host), gap);
        }
        overdue.len()
    }
}

fn add_attempt(attempt: &Attempt, flow_id: &str, origin: Origin, rows: &mut Rows) {
    let Attempt { ends, op, is_hello, domain, errno, ruling, .. } = attempt;
    let port = |port: u16| Some(port.into()).filter(|_| port != 0);
    let op = socket_op(*op);
    let row = Connection {
        flow_id,
        op: if *is_hello { "hello" } else { op },
        direction: if matches!(op, "accept" | "receive") { "in" } else { "out" },
        protocol: protocol(ends.protocol),
        local_ip: Some(&ends.guest.ip().to_string()),
        local_port: port(ends.guest.port()),
        remote_ip: Some(&ends.peer.ip().to_string()),
        remote_port: port(ends.peer.port()),
        domain: domain.as_deref(),
        errno: Some((*errno).into()),
        verdict: verdict(ruling),
        reason: ruling.reason.as_deref(),
        ..Connection::default()
    };
    rows.push(origin, row);
}
