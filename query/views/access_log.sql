-- Something done to the record.
select
    ts, -- When it was done.
    actor, -- Who did it: the name of the caller's account, or of a token's holder.
    action, -- As in `actions`, or `triage` or `assign`.
    target, -- A session's id, the new public key, a rule's, a finding's or an incident's id, or `store`.
    reason, -- Why, in the actor's words.
    detail, -- As in `actions`, or the decision, or the assignee.
    seq -- Its place in `actions`, from 1. NULL for `triage` and `assign`, which are kept and erased with their session.
from actions
union all
select ts, actor, 'triage', finding_id, reason, decision, null from decisions
union all
select ts, actor, 'assign', incident_id, null, assignee, null from assignments
