//! Pairs io_uring's file requests with their results.

use std::collections::BTreeMap;

use porthole_abi::FileOp;
use porthole_abi::kernel::{Header, Request, tag};

use super::files::{Hint, Operation, Touched};
use super::paths::Linkless;
use super::record::Fields;
use super::{Batch, errno_of, unwatched};
use crate::load::uring::file_op;

/// A request that has not completed by then is reported without its result.
const PATIENCE_NS: u64 = 10_000_000_000;
/// As many as the largest ring can hold.
const IN_FLIGHT_LIMIT: usize = 1 << 15;

struct Submitted {
    header: Header,
    request: Request,
    fields: Vec<u8>,
}

/// One process's file requests that have no result yet, by their address.
#[derive(Default)]
pub struct InFlight(BTreeMap<u64, Submitted>);

impl InFlight {
    pub fn submitted(
        &mut self,
        header: &Header,
        request: Request,
        fields: &[u8],
        batch: &mut Batch,
    ) {
        if self.0.len() >= IN_FLIGHT_LIMIT {
            self.give_up(u64::MAX, batch);
        }
        let submitted = Submitted { header: *header, request, fields: fields.to_vec() };
        if let Some(earlier) = self.0.insert(request.key, submitted) {
            earlier.report_unanswered(batch);
        }
    }

    pub fn done(
        &mut self,
        header: &Header,
        result: &Request,
        found: Fields,
        hint: Option<Hint>,
        batch: &mut Batch,
    ) -> Option<Touched> {
        let submitted = self.0.remove(&result.key)?;
        if submitted.request.opcode != result.opcode {
            submitted.report_unanswered(batch);
            return None;
        }
        let errno = Some(errno_of(result.result.into()));
        let operation =
            Operation { errno, found, outcome: result.outcome, ..submitted.operation()? };
        operation.report(header, hint, &mut Linkless::default(), batch)
    }

    /// Reports the requests that are overdue at `now`.
    pub fn give_up(&mut self, now: u64, batch: &mut Batch) {
        let overdue = self.0.extract_if(.., |_, submitted| submitted.header.ts + PATIENCE_NS < now);
        overdue.for_each(|(_, submitted)| submitted.report_unanswered(batch));
    }
}

impl Submitted {
    fn operation(&self) -> Option<Operation<'_>> {
        let op = file_op(self.request.opcode)?;
        let asked = Fields::parse(&self.fields);
        let has_flags = matches!(op, FileOp::Open | FileOp::Rename | FileOp::Unlink | FileOp::Link);
        Some(Operation {
            op,
            slot: None,
            errno: None,
            flags: has_flags.then_some(self.request.flags),
            mode: matches!(op, FileOp::Open | FileOp::Mkdir).then_some(self.request.mode),
            detail: asked.text(tag::TEXT),
            asked,
            found: Fields::default(),
            outcome: 0,
            on_link_itself: false,
        })
    }

    fn report_unanswered(&self, batch: &mut Batch) {
        if let Some(operation) = self.operation() {
            operation.report(&self.header, None, &mut Linkless::default(), batch);
            batch.push(
                &self.header,
                unwatched("files", "no probe saw the result of an io_uring request"),
            );
        }
    }
}
