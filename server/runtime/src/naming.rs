//! What a user calls a session.

use porthole_schema::tables::Lifecycle;
use porthole_schema::{Origin, Rows, TraceParent};

#[derive(Clone, Default)]
pub struct Naming {
    pub name: Option<String>,
    pub owner: Option<String>,
    pub labels: Vec<(String, String)>,
    pub profile: Option<String>,
    pub trace: Option<TraceParent>,
}

impl Naming {
    /// Adds a session's first row, which has all that `rest` says besides.
    pub(crate) fn start(&self, origin: Origin, rest: Lifecycle, rows: &mut Rows) {
        let Self { name, owner, labels, profile, trace } = self;
        let traceparent = trace.map(|it| it.to_string());
        let owner = owner.clone().unwrap_or_else(|| crate::user::caller().name);
        let (name, owner, profile) = (name.as_deref(), Some(owner.as_str()), profile.as_deref());
        rows.push(
            origin,
            Lifecycle {
                event: "session_start",
                name,
                owner,
                labels,
                profile,
                traceparent: traceparent.as_deref(),
                ..rest
            },
        );
    }
}
