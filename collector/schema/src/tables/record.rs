use crate::column::{Int, Labels, Maybe, Text, Time};
use crate::table::table;

table! {
    /// Something missing from the record.
    gaps: Gap {
        /// `lost` (rows are missing), `cut` (a row is incomplete) or `unwatched` (no probe could see).
        kind: Text,
        /// What is missing, and why.
        reason: Text,
        /// The table that lacks it, or the part that failed: `sensor`, `wire`, `network`, `recorder`, `import`, `collector`.
        source: Text,
        /// How many events were lost, where that is known.
        lost: Maybe<Int>,
        /// The end of the time that it covers, from `ts`.
        until: Maybe<Time>,
        /// The flow that was not read, or that the host saw and the guest did not report.
        flow_id: Maybe<Text>,
    }
}

table! {
    /// An entry of an imported log that is an alert, or that no other table has a row for; or what an agent told its hook.
    logs: LogEntry {
        /// auditd's record type, Tetragon's hook or kind of event, Falco's rule, or the agent's event.
        kind: Text,
        /// The entry, in the tool's own words.
        text: Text,
    }
}

table! {
    /// Something unexpected that the VMM or one of its helpers did, or a sample of what it has used.
    vmm: Vmm {
        /// `sample`, `exec`, `connect`, `ptrace`, `traced`, or an `op` of `files`.
        op: Text,
        /// To what. `sample`: which process it is.
        detail: Text,
        /// `sample`: processor time so far, in nanoseconds.
        cpu_ns: Maybe<Int>,
        /// `sample`: resident memory.
        memory_bytes: Maybe<Int>,
        /// `sample`: bytes read so far, from files and sockets.
        read_bytes: Maybe<Int>,
        /// `sample`: bytes written so far.
        written_bytes: Maybe<Int>,
    }
}

table! {
    /// Something done to the record. Its `session_id` is `store`, and it never expires.
    actions: Action {
        /// Who did it: the name of the caller's account, or of a token's holder.
        actor: Text,
        /// `freeze`, `thaw`, `kill`, `approve`, `refuse`, `export`, `reveal`, `hold`, `release`, `erase`, `expire`, `retention`, `key_rotate`, `baseline`, `exception_add`, `exception_revoke`, `token_create` or `token_revoke`; in a fleet also `retire`, `offload`, or `confirm` for a hold, a release, an erasure or an expiry that a host has applied to its own disk; under `serve` also `query`, `command`, `sign_in`, `view`, `subscribe` or `rules`.
        action: Text,
        /// A session's id, the new public key, a rule's or a token's id, or `store`. NULL for an export that had no session.
        target: Maybe<Text>,
        /// Why, in the actor's words.
        reason: Maybe<Text>,
        /// What was exported, revealed or has expired, the new retention, the old key, the revoked exception's id, a token's terms, the query or command, or the rules that changed.
        detail: Maybe<Text>,
        /// `exception_add`: what it is narrowed to.
        scope: Labels,
        /// `exception_add`: when it expires.
        until: Maybe<Time>,
    }
}
