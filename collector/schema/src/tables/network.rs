use crate::column::{Flag, Int, Maybe, Text, Texts};
use crate::table::table;

table! {
    /// An attempt to reach a peer, as one witness saw it, or a process's first use of a flow that another began.
    connections: Connection {
        /// One socket and one peer. Both witnesses give it the same id.
        flow_id: Text,
        /// `connect`, `accept`, `send` or `receive`; `hello` for a TLS hello whose server name is not the flow's `domain` already.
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
        /// The name that the peer was looked up by, where a witness knows it. `hello`: the server name.
        domain: Maybe<Text>,
        /// 0 on success. ECANCELED (125) when the socket was closed before any answer.
        errno: Maybe<Int>,
        /// `allowed`, or `denied` when a policy or the kernel forbade it.
        verdict: Text,
        /// The process that forked this one.
        parent_id: Maybe<Text>,
        /// That process's program, when it forked.
        parent_exe: Maybe<Text>,
        /// What the policy has against it, even if it was allowed to go on.
        reason: Maybe<Text>,
        /// The tool call that caused it.
        call_id: Maybe<Text>,
        /// How that is known: `command`, `argument`, `server`, `parent` or `only_call`.
        call_link: Maybe<Text>,
        /// All that the call claimed to do, if it said: `read` files, `edit` them, or `fetch` and change nothing.
        call_claim: Maybe<Text>,
    }
}

table! {
    /// The bytes that a process moved on a flow, or that the host saw pass, since the last such row.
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
    /// A name lookup, as the host saw it.
    dns: Dns {
        /// The name that was asked for, in lower case. An odd byte is a backslash and three decimal digits.
        name: Text,
        /// The type of record that was asked for.
        record_type as "type": Text,
        /// The first 256 records of the answer: addresses, names or texts. Of other kinds, only the type.
        answers: Texts,
        /// `answered`, `no_such_name`, `truncated`, `failed`, `unanswered` or `denied`.
        outcome: Text,
        /// `allowed`, or `denied` if the question was not passed on.
        verdict: Text,
        /// What the policy has against it, even if it was allowed to go on.
        reason: Maybe<Text>,
        /// The flow that carried it, which `flows` joins to its process.
        flow_id: Text,
    }
}

table! {
    /// Something that the gateway decided, or that a schema was checked against.
    rulings: Ruling {
        /// `key`, `call`, `request`, `tls`, `result`, `output` or `replay`.
        subject: Text,
        /// `used`, `allowed`, `denied`, `asked`, `passed`, `failed`, `missing` or `replaced`.
        verdict: Text,
        /// The key's variable, or the tool.
        name: Maybe<Text>,
        /// The request's, with no query. For a call that the guest asked about, `hook` or `stdio:` and the server's name.
        url: Maybe<Text>,
        /// Why.
        reason: Maybe<Text>,
        /// A call's arguments, or what did not fit a schema. NULL where the policy keeps only metadata.
        detail: Maybe<Text>,
        /// For a call that a person was asked about: the same in the question's row and in the answer's.
        question_id: Maybe<Text>,
        /// Who answered.
        actor: Maybe<Text>,
        /// The flow that carried it.
        flow_id: Maybe<Text>,
    }
}
