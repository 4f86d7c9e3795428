//! The index in the bucket. A small change is in the manifest. Others are objects, in blocks by
//! session, so that one session's record takes one short read from each.

use std::collections::BTreeSet;
use std::ops::Range;

use porthole_schema::SessionId;
use serde::{Deserialize, Serialize};

use super::Fleet;
use super::index::Index;
use super::manifest::{Manifest, pack, unpack};
use super::objects::ObjectId;
use crate::Result;

pub const FOLDER: &str = "index";
const INLINE_BYTES: u64 = 32 << 10;
const BLOCK_BYTES: usize = 32 << 10;
const MOST_BLOCKS: usize = 256;
/// Each segment is at least this many times as large as all later ones, so there are few.
const GROWTH: u64 = 4;

#[derive(Clone, Serialize, Deserialize)]
pub struct Segment {
    /// The manifest's, at its last change.
    pub version: u64,
    /// Still to be added to its positions.
    pub shift: i64,
    pub body: Body,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub enum Body {
    Inline(Vec<u8>),
    /// With each block's first session, and where that block ends.
    Object(ObjectId, Vec<(SessionId, u64)>),
}

impl Body {
    fn bytes(&self) -> u64 {
        match self {
            Self::Inline(packed) => packed.len() as u64,
            Self::Object(_, blocks) => blocks.last().map_or(0, |it| it.1),
        }
    }

    pub fn name(&self) -> Option<String> {
        if let Self::Object(id, _) = self { Some(id.name_in(FOLDER)) } else { None }
    }
}

impl Manifest {
    pub fn add(&mut self, body: &Body, shift: i64) {
        self.segments.push(Segment { version: self.version, shift, body: body.clone() });
    }

    /// Where the segments begin that are worth merging into one of at most `limit` bytes.
    fn untidy_from(&self, limit: u64) -> Option<usize> {
        let (mut bytes, mut inline, mut objects, mut first) = (0, 0, 0, self.segments.len());
        for Segment { body, .. } in self.segments.iter().rev() {
            let is_object = body.name().is_some();
            let is_apart = body.bytes() > GROWTH * bytes && (objects > 0 || inline > INLINE_BYTES);
            if is_object && (is_apart || bytes + body.bytes() > limit) {
                break;
            }
            (bytes, first) = (bytes + body.bytes(), first - 1);
            if is_object { objects += 1 } else { inline += body.bytes() }
        }
        (inline > INLINE_BYTES || objects > 1).then_some(first)
    }
}

impl Fleet {
    /// Writes a change, which counts once a manifest has it.
    pub(super) fn stage(&self, change: Index, began: i64) -> Result<Body> {
        let whole = pack(&change);
        if whole.len() as u64 <= INLINE_BYTES / 2 {
            return Ok(Body::Inline(whole));
        }
        let (id, mut bytes, mut blocks) = (ObjectId::new(began), Vec::new(), Vec::new());
        for block in change.split(whole.len().div_ceil(BLOCK_BYTES).min(MOST_BLOCKS)) {
            bytes.extend(pack(&block));
            blocks
                .extend(block.records.into_keys().next().map(|first| (first, bytes.len() as u64)));
        }
        self.bucket.put(&id.name_in(FOLDER), bytes.into())?;
        Ok(Body::Object(id, blocks))
    }

    /// The sum of some segments. With `only`, it reads just the blocks that can have those sessions.
    pub(super) fn sum(
        &self,
        segments: &[Segment],
        only: Option<&BTreeSet<SessionId>>,
    ) -> Result<Index> {
        let mut sum = Index::default();
        for blocks in porthole_bucket::each(segments, |it| self.blocks(it, only))? {
            blocks.into_iter().for_each(|block| sum.absorb(block));
        }
        sum.records.retain(|id, _| only.is_none_or(|only| only.contains(id)));
        Ok(sum)
    }

    fn blocks(&self, segment: &Segment, only: Option<&BTreeSet<SessionId>>) -> Result<Vec<Index>> {
        let name = segment.body.name().unwrap_or("manifest".into());
        let read = |packed: Option<&[u8]>| match packed.and_then(unpack::<Index>) {
            Some(block) => Ok(block.shifted(segment.shift)),
            None => Err(self.damaged(&name, "a block of the index fails its checksum")),
        };
        let blocks = match &segment.body {
            Body::Inline(packed) => return Ok(vec![read(Some(packed))?]),
            Body::Object(_, blocks) => blocks,
        };
        let span =
            |number: usize| number.checked_sub(1).map_or(0, |it| blocks[it].1)..blocks[number].1;
        let missing = || self.damaged(&name, "it is missing");
        let holding = |id: &SessionId| blocks.partition_point(|it| it.0 <= *id).checked_sub(1);
        match only.map(|ids| BTreeSet::from_iter(ids.iter().filter_map(holding))) {
            Some(few) if few.len() <= 4 => {
                let fetch =
                    |span: Range<u64>| self.bucket.get_range(&name, span)?.ok_or_else(missing);
                few.into_iter().map(|it| read(Some(&fetch(span(it))?))).collect()
            }
            many => {
                let whole = self.bucket.get(&name)?.ok_or_else(missing)?;
                let wanted = (0..blocks.len())
                    .filter(|it| many.as_ref().is_none_or(|many| many.contains(it)));
                wanted
                    .map(span)
                    .map(|it| read(whole.get(it.start as usize..it.end as usize)))
                    .collect()
            }
        }
    }

    /// Merges the newest segments, if they are many. Whoever loses a race leaves it to the winner.
    pub(super) fn tidy(&self, manifest: &Manifest, limit: u64) -> Result<()> {
        manifest
            .untidy_from(limit)
            .map_or(Ok(()), |first| self.merge_from(manifest, first).map(drop))
    }

    /// Says whether it did. The merged segment has no salt of a session that it knows to be erased.
    pub(super) fn merge_from(&self, manifest: &Manifest, first: usize) -> Result<bool> {
        let old = &manifest.segments[first..];
        let Some(version) = old.last().map(|it| it.version) else { return Ok(true) };
        let mut sum = match self.sum(old, None) {
            Err(_) if self.manifest()?.version > manifest.version => return Ok(false),
            sum => sum?,
        };
        sum.settle(first == 0);
        let began = manifest.beginning();
        let merged = Segment { version, shift: 0, body: self.stage(sum, began)? };
        let is_same = |a: &Segment, b: &Segment| (a.version, &a.body) == (b.version, &b.body);
        let mut replaced = Vec::new();
        let changed = self.change(|now| {
            let place = match first {
                // It has everything up to its version, however others have merged the newest since.
                0 => Some(0..now.segments.partition_point(|it| it.version <= version)),
                _ => {
                    let mut runs = now.segments.windows(old.len());
                    runs.position(|it| it.iter().zip(old).all(|(a, b)| is_same(a, b)))
                        .map(|it| it..it + old.len())
                }
            };
            let place = place
                .filter(|it| !it.is_empty() && began >= now.fence && now.fleet == manifest.fleet);
            place.map(|it| replaced = now.segments.splice(it, [merged.clone()]).collect()).is_some()
        })?;
        let unused = if changed.is_some() { replaced } else { vec![merged] };
        self.bucket.remove(unused.iter().filter_map(|it| it.body.name()))?;
        Ok(changed.is_some())
    }
}
