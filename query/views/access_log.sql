-- Something done to the record.
select
    ts, -- When it was done.
    actor, -- Who did it: the name of the caller's account, or of a token's holder.
    action, -- As in `actions`, or `triage`.
    target, -- A session's id, the new public key, a rule's or a finding's id, or `store`.
    reason, -- Why, in the actor's words.
    detail, -- As in `actions`, or the decision.
    seq -- Its place in `actions`, from 1. NULL for `triage`, which is kept and erased with its session.
from actions
union all
select ts, actor, 'triage', finding_id, reason, decision, null from decisions
