//! An object as it is stored: a byte that says what it is, a zstd frame, and a CRC-32 of both.

use porthole_ledger::Digest;

/// Of what an object unpacks to. The list of a blob of the largest size takes half of it.
pub const LIMIT: usize = 16 << 20;
pub const LONGEST_CHUNK: usize = 128 << 10;
const SHORTEST_CHUNK: usize = 8 << 10;
const USUAL_CHUNK: usize = 32 << 10;
const CHUNK: u8 = b'c';
pub const LIST: u8 = b'l';
/// So that no file's bytes have the digest of a list.
const LIST_CONTEXT: &str = "porthole 2026 list of chunks";

pub enum Object {
    Chunk(Vec<u8>),
    List(Vec<Digest>),
}

/// The cuts follow the content, so a change leaves the other chunks as they were.
pub fn cut(bytes: &[u8]) -> impl Iterator<Item = &[u8]> {
    let chunks = fastcdc::v2020::FastCDC::new(bytes, SHORTEST_CHUNK, USUAL_CHUNK, LONGEST_CHUNK);
    chunks.map(|chunk| &bytes[chunk.offset..][..chunk.length])
}

pub fn digest(is_list: bool, payload: &[u8]) -> Digest {
    if is_list {
        Digest(blake3::derive_key(LIST_CONTEXT, payload))
    } else {
        Digest::blake3(payload)
    }
}

pub fn is_list(stored: &[u8]) -> bool {
    stored.first() == Some(&LIST)
}

pub fn encode(is_list: bool, payload: &[u8]) -> Vec<u8> {
    let mut bytes = vec![if is_list { LIST } else { CHUNK }];
    bytes.extend(zstd::bulk::compress(payload, 1).expect("it goes to memory"));
    bytes.extend(crc32fast::hash(&bytes).to_le_bytes());
    bytes
}

impl Object {
    pub fn decode(stored: &[u8], wanted: &Digest) -> Result<Self, &'static str> {
        const CHANGED: &str = "its bytes are not those that its name stands for";
        let (checked, sum) = stored.split_last_chunk().ok_or(CHANGED)?;
        let is_whole = crc32fast::hash(checked) == u32::from_le_bytes(*sum);
        let (&tag, frame) = checked.split_first().filter(|_| is_whole).ok_or(CHANGED)?;
        let limit = if tag == LIST { LIMIT } else { LONGEST_CHUNK };
        let payload = zstd::bulk::decompress(frame, limit).map_err(|_| CHANGED)?;
        match (tag, payload.as_chunks()) {
            _ if digest(tag == LIST, &payload) != *wanted => Err(CHANGED),
            (CHUNK, _) => Ok(Self::Chunk(payload)),
            (LIST, (chunks, [])) => Ok(Self::List(chunks.iter().copied().map(Digest).collect())),
            _ => Err(CHANGED),
        }
    }
}
