//! The unit of the catalogue and of log segments: a length, a checksum, and the payload.

/// It covers the length too, so that a run of zeros is no frame.
fn checksum(length: [u8; 4], payload: &[u8]) -> [u8; 4] {
    let mut sum = crc32fast::Hasher::new();
    sum.update(&length);
    sum.update(payload);
    sum.finalize().to_le_bytes()
}

pub fn append(bytes: &mut Vec<u8>, payload: &[u8]) {
    let length = u32::try_from(payload.len()).expect("a commit is far below 4 GiB").to_le_bytes();
    bytes.extend([length, checksum(length, payload)].as_flattened());
    bytes.extend(payload);
}

/// The payload of the frame at the start of `bytes`, and what follows it.
pub fn read(bytes: &[u8]) -> Option<(&[u8], &[u8])> {
    let (&length, rest) = bytes.split_first_chunk()?;
    let (&sum, rest) = rest.split_first_chunk()?;
    let (payload, rest) = rest.split_at_checked(u32::from_le_bytes(length) as usize)?;
    (checksum(length, payload) == sum).then_some((payload, rest))
}

/// The whole length of the frame that starts with `bytes`.
pub fn length(bytes: &[u8]) -> Option<u64> {
    Some(8 + u64::from(u32::from_le_bytes(*bytes.first_chunk()?)))
}
