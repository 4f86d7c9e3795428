use crate::column::{Flag, Int, Maybe, Text, Texts};
use crate::table::table;

table! {
    /// An attempt to reach a peer, or a process's first use of a flow that another began.
    connections: Connection {
        /// One socket and one peer.
        flow_id: Text,
        /// `connect`, `accept`, `send` or `receive`.
        op: Text,
        /// `out` or `in`: which side began the flow.
        direction: Text,
        /// `tcp`, `udp`, `unix`, `icmp`, `sctp`, `raw`, `packet`, `vsock` or `other`; `unknown` where an imported log does not say.
        protocol: Text,
        /// The workload's address. NULL when the socket has none of its own.
        local_ip: Maybe<Text>,
        /// The workload's port.
        local_port: Maybe<Int>,
        /// The peer's address. A v4-mapped one is given as IPv4.
        remote_ip: Maybe<Text>,
        /// The peer's port.
        remote_port: Maybe<Int>,
        /// `unix`: the name of the listening or receiving socket. An abstract name begins with `@`.
        socket_path: Maybe<Text>,
        /// The name that the peer was looked up by, where a witness knows it.
        domain: Maybe<Text>,
        /// 0 on success. ECANCELED (125) when the socket was closed before any answer.
        errno: Maybe<Int>,
        /// `allowed`, or `denied` when a policy or the kernel forbade it.
        verdict: Text,
        /// The process that forked this one.
        parent_id: Maybe<Text>,
        /// That process's program, when it forked.
        parent_exe: Maybe<Text>,
    }
}

table! {
    /// The bytes that a process moved on a flow, since its last such row.
    traffic: Traffic {
        /// The flow, as in `connections`.
        flow_id: Text,
        /// Payload bytes sent.
        bytes_out: Int,
        /// Payload bytes received.
        bytes_in: Int,
        /// Whether the kernel has closed the flow. Only TCP flows close.
        closed: Flag,
    }
}

table! {
    /// A name lookup. Nothing records this table yet.
    dns: Dns {
        /// The name that was asked for.
        name: Text,
        /// The type of record that was asked for.
        record_type as "type": Text,
        /// The answers.
        answers: Texts,
    }
}
