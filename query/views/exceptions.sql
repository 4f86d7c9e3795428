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
        when seq > 1000000000000 and detail is null then 'superseded'
        else 'active'
    end as status -- `active`, `expired` or `revoked`; in a fleet, `superseded` if it is from before its host joined.
from actions
left join (
    -- In a fleet each host's numbers have a band, which an id from before it joined lacks.
    select distinct case when id < 1000000000000 then id + seq - seq % 1000000000000 else id end as revoked
    from (select try_cast(detail as bigint) as id, seq from actions where action = 'exception_revoke')
) on revoked = seq
where action = 'exception_add'
