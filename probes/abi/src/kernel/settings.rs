//! What the sensor tells the probes before it loads them.

plain! {
    pub struct Settings {
        /// A task in this cgroup is watched, and from then on so are its descendants, anywhere.
        pub cgroup_id: u64,
        /// The reader is woken when a ring grows past this many bytes.
        pub wake_at: u64,
        /// The alarm sounds when a ring holds this many bytes.
        pub alarm_at: u64,
        /// No content is added to a ring that holds this many bytes.
        pub shed_at: u64,
        /// A [`scope`].
        pub scope: u64,
        /// A call with this first argument is the sensor's, and fills in [`Sensor`].
        pub cookie: u64,
    }

    /// What the sensor can change while the probes run.
    pub struct Switches {
        /// A bit for each [`super::stream`] that is copied.
        pub streams: u32,
        pub all_syscalls: u32,
        /// The reader sleeps with no timer, so any record wakes it.
        pub is_asleep: u32,
        /// Running processes have been listed, and can be taken on.
        pub adopts: u32,
    }

    /// The sensor's own task, as the kernel has it.
    pub struct Sensor {
        pub root_mount: u64,
        pub root_dentry: u64,
        pub pid_namespace: u64,
        pub pid_level: u32,
        pub tgid: u32,
    }

    /// What to copy when one syscall returns. The fields from `fd` to `notable_text` are [`arg`] indexes.
    pub struct Action {
        pub class: u8,
        /// A [`crate::FileOp`], for the file classes; [`VECTORED`], for a call that takes a list of buffers.
        pub op: u8,
        pub notable: u8,
        /// The folder that `name` is relative to; for the socket classes, the socket.
        pub fd: u8,
        /// A path; for the socket classes, an address or a message header.
        pub name: u8,
        /// The folder of `second_name`; a splice's source; a receive's flags.
        pub second_fd: u8,
        /// A second path; an exec's `argv`; an address's length.
        pub second_name: u8,
        /// The text for the call's row in `files`.
        pub text: u8,
        /// The text for its row in `syscalls`.
        pub notable_text: u8,
        /// One more than its place in [`crate::slot::BUSY`], or 0.
        pub busy: u8,
    }

    /// What to copy for one io_uring opcode. The fields after `op` are offsets in the request, or 0.
    pub struct UringAction {
        pub class: u8,
        pub op: u8,
        pub fd: u8,
        pub name: u8,
        pub second_fd: u8,
        pub second_name: u8,
        pub text: u8,
        pub flags: u8,
        pub mode: u8,
        /// Set when the result goes to the ring's own table, and gets no descriptor.
        pub direct_slot: u8,
    }
}

/// Which processes are watched, besides the descendants of those that are.
pub mod scope {
    /// Those in `Settings::cgroup_id`, which the sensor has made.
    pub const OWN_CGROUP: u64 = 0;
    /// Those, and any task from its next exec, such as a helper that the kernel starts.
    pub const OWN_GUEST: u64 = 1;
    /// From here on, processes were running before the sensor. These are the ones in `LISTED`.
    pub const LISTED: u64 = 2;
    /// Those in or below the cgroup in `CGROUP`.
    pub const CGROUP: u64 = 3;
    /// All but the sensor.
    pub const MACHINE: u64 = 4;
}

pub const VECTORED: u8 = u8::MAX - 1;
pub const URING_OPCODES: usize = 64;

/// The cookie of a probe on a TLS function.
pub mod tls_call {
    pub const WRITES: u64 = 1;
    /// It gives the count through its fourth argument, and not as its result.
    pub const COUNTS_APART: u64 = 2;
}

/// How the names of libraries begin that may have TLS in them.
pub const TLS_LIBRARIES: [[u8; 5]; 4] = [*b"libss", *b"libgn", *b"libno", *b"_ssl."];

/// Indexes into a call's arguments: 0 to 5, and two that stand for constants.
pub mod arg {
    pub const CWD: u8 = 6;
    pub const NONE: u8 = 7;
}

pub mod class {
    pub const COUNTED: u8 = 0;
    pub const FORK: u8 = 1;
    pub const EXIT: u8 = 2;
    pub const EXEC: u8 = 3;
    pub const SOCKETCALL: u8 = 4;

    pub const OPEN: u8 = 10;
    /// `openat2`, whose flags are behind a pointer.
    pub const OPEN_HOW: u8 = 11;
    pub const PATH: u8 = 12;
    pub const TWO_PATHS: u8 = 13;

    pub const CONNECT: u8 = 20;
    pub const ACCEPT: u8 = 21;
    pub const SEND: u8 = 22;
    pub const RECEIVE: u8 = 23;
    pub const SEND_MESSAGE: u8 = 24;
    pub const RECEIVE_MESSAGE: u8 = 25;
    pub const SEND_MESSAGES: u8 = 26;
    pub const RECEIVE_MESSAGES: u8 = 27;
    /// From `second_fd` to `fd`, either of which may be a socket.
    pub const SPLICE: u8 = 28;
    /// io_uring only: a send that may carry an address.
    pub const SEND_TO: u8 = 29;

    pub const fn is_file(class: u8) -> bool {
        OPEN <= class && class < CONNECT
    }
}

/// When a call is a row of `syscalls`, besides when it fails with EPERM.
pub mod notable {
    pub const NEVER: u8 = 0;
    pub const ALWAYS: u8 = 1;
    pub const NEW_NAMESPACE: u8 = 2;
    pub const NEW_NAMESPACE_BY_POINTER: u8 = 3;
    pub const RAW_SOCKET: u8 = 4;
    pub const TERMINAL_INJECTION: u8 = 5;
    /// Any signal to a thread but SIGURG, which Go sends its own threads many times a second.
    pub const THREAD_SIGNAL: u8 = 6;
}

impl Settings {
    pub const EMPTY: Self =
        Self { cgroup_id: 0, wake_at: 0, alarm_at: 0, shed_at: 0, scope: 0, cookie: 0 };
}

impl Switches {
    pub const OFF: Self = Self { streams: 0, all_syscalls: 0, is_asleep: 0, adopts: 0 };
}

impl Action {
    pub const COUNTED: Self = Self {
        class: class::COUNTED,
        op: u8::MAX,
        notable: notable::NEVER,
        fd: arg::NONE,
        name: arg::NONE,
        second_fd: arg::NONE,
        second_name: arg::NONE,
        text: arg::NONE,
        notable_text: arg::NONE,
        busy: 0,
    };
}

impl UringAction {
    pub const IGNORED: Self = Self {
        class: class::COUNTED,
        op: u8::MAX,
        fd: 0,
        name: 0,
        second_fd: 0,
        second_name: 0,
        text: 0,
        flags: 0,
        mode: 0,
        direct_slot: 0,
    };
}
