//! What the probes and their sensor share: settings going in, and records coming out.

/// Declares structs that cross the kernel boundary as plain bytes.
macro_rules! plain {
    ($($item:item)*) => {$(
        #[derive(Clone, Copy)]
        #[cfg_attr(feature = "wire", derive(bytemuck::Pod, bytemuck::Zeroable))]
        #[repr(C)]
        $item
    )*};
}

mod layout;
mod records;
mod settings;
pub mod tap;

pub use layout::{Layout, Wanted};
pub use records::*;
pub use settings::*;
