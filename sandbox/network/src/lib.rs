//! The network that a guest has, and what the host sees of it.
