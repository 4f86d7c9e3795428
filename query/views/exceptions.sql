-- Leave for a rule's findings to be suppressed.
select
    seq as exception_id, -- Its id, as in `findings`.
    target as rule, -- The rule that it is for.
    scope, -- What it is narrowed to: `exe`, `summary`, `name`, `profile` and `label:KEY`, each a pattern.
    reason, -- Why it was made.
    actor, -- Who made it.
    ts as added_at, -- When it was made.
    until as expires_at, -- When it expires.
    case
        when revoked is not null then 'revoked'
        when until <= now() then 'expired'
        else 'active'
    end as status -- `active`, `expired` or `revoked`.
from actions
left join (select distinct detail as revoked from actions where action = 'exception_revoke')
    on revoked = cast(seq as varchar)
where action = 'exception_add'
