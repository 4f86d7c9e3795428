use crate::column::{EvidenceList, Flag, Int, Maybe, Text, Texts};
use crate::table::table;

table! {
    /// A detection. Its time and process are those of its last row of evidence.
    findings: Finding {
        /// The same whenever this version of the rule finds this thing in this session.
        finding_id: Text,
        /// Shared by findings with one cause.
        incident_id: Text,
        /// The rule's id.
        rule: Text,
        /// A digest of the rule's file.
        rule_version: Text,
        /// `info`, `low`, `medium`, `high` or `critical`.
        severity: Text,
        /// The severity as a number, 0 to 4.
        severity_rank: Int,
        /// What kind of thing happened.
        title: Text,
        /// What happened here, in a sentence.
        summary: Text,
        /// The rows that it rests on: up to 20, the first ones and the last.
        evidence: EvidenceList,
        /// `active`, `shadow` (its rule is on trial) or `suppressed` (an exception covered it).
        status: Text,
        /// The exception that covered it.
        exception_id: Maybe<Int>,
        /// The rule's MITRE ATT&CK techniques.
        attack: Texts,
        /// The rule's MITRE ATLAS techniques.
        atlas: Texts,
        /// Whether its rule reads content, which `summary` may then quote.
        quotes_content: Flag,
    }
}

table! {
    /// A decision about a finding. A later one takes its place.
    decisions: Decision {
        /// The finding.
        finding_id: Text,
        /// Who decided: the name of the caller's account, or of a token's holder.
        actor: Text,
        /// `true-positive`, `false-positive` or `benign`.
        decision: Text,
        /// Why, in the actor's words.
        reason: Text,
    }
}

table! {
    /// Who is looking into an incident. A later one takes its place.
    assignments: Assignment {
        /// The incident.
        incident_id: Text,
        /// Who assigned it: the name of the caller's account, or of a token's holder.
        actor: Text,
        /// To whom. NULL for nobody.
        assignee: Maybe<Text>,
    }
}
