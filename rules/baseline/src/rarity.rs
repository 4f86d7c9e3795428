//! How surprising a step is, from 0 to 1.

use serde::{Deserialize, Serialize};

use crate::step::Kind;

/// What this share of sessions would do is no surprise.
const USUAL: f32 = 0.1;

/// Of a step, or of a context of steps.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct Tally {
    /// The sessions that have it.
    pub sessions: u32,
    /// Those that had something directly within it that no other had.
    pub novel: u32,
}

/// By Good and Turing's estimate: something new is as likely as something was to be new before, in its nearest usual context.
pub fn of_lineage(lineage: &[Tally], sessions: u32) -> f32 {
    let Some((own, contexts)) = lineage.split_last() else { return 0.0 };
    let share = |count: u32| (count as f32 + 0.5) / (sessions as f32 + 1.0);
    let context = contexts.iter().rev().find(|it| share(it.sessions) >= USUAL).or(contexts.first());
    let chance = share(own.sessions + context.map_or(0, |it| it.novel));
    // Squared, so that several steps which a few sessions took do not outweigh one that none did.
    ((USUAL / chance).ln() / (USUAL / share(0)).ln().max(f32::EPSILON)).clamp(0.0, 1.0).powi(2)
}

/// From the step's lineage, and the one that it has whoever takes it.
pub fn of_step(kind: Kind, [own, anybodys]: [&[Tally]; 2], sessions: u32) -> f32 {
    let [for_subject, for_anybody] = [own, anybodys].map(|it| of_lineage(it, sessions));
    let is_subject_known = (own[1].sessions as f32) >= USUAL * sessions as f32;
    match kind {
        // All that a new program does is new for it, and its start has said so already.
        Kind::Read | Kind::Write | Kind::Syscall | Kind::Sequence if !is_subject_known => {
            for_anybody
        }
        _ => for_subject.midpoint(for_anybody),
    }
}

/// Of a volume, beside the most that any session had. It goes up to 2.
pub fn of_volume(amount: u64, most: u64, floor: u64) -> f32 {
    ((amount as f32 / (2 * most).max(floor) as f32).log2() / 2.0).clamp(0.0, 2.0)
}
