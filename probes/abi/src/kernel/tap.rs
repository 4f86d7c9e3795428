//! What the programs on a tap share with the process that judges its packets.

/// Indexes, by which way a packet goes.
pub const FROM_GUEST: usize = 0;
pub const TO_GUEST: usize = 1;

/// A packet that the judge sends with this mark goes on as if the guest had sent it.
pub const MARK_PASS: u32 = 0x504f_5201;
/// One with this mark goes to the guest, unseen.
pub const MARK_REPLY: u32 = 0x504f_5202;

pub const FLOW_LIMIT: u32 = 1 << 16;
/// The most of one packet that is copied.
pub const COPY_LIMIT: usize = 20 << 10;
/// So much of what a guest first sends on a TCP flow is copied, for a TLS hello.
pub const HELLO_WINDOW: u32 = 17 << 10;

plain! {
    /// An IPv4 address fills the start of its field. Ports are in the network's order.
    pub struct FlowKey {
        pub guest: [u8; 16],
        pub peer: [u8; 16],
        pub guest_port: u16,
        pub peer_port: u16,
        pub protocol: u8,
        pub version: u8,
    }

    /// A flow that is allowed.
    pub struct FlowState {
        /// Payload, with nothing that TCP resent.
        pub bytes: [u64; 2],
        /// The sequence number at which each way's bytes start, if `has_started`.
        pub first: [u32; 2],
        pub has_started: [u32; 2],
        /// Every packet is copied, and those of the guest wait to be judged.
        pub is_inspected: u64,
    }

    /// In the ring, before a packet's bytes.
    pub struct Copied {
        pub way: u8,
        /// It was dropped, and goes on only if the judge sends it again. On a passive tap it has passed, uncounted.
        pub is_held: u8,
        pub is_counted: u8,
        pub is_whole: u8,
    }
}
