-- A session: one sandbox's life.
select
    started.session_id, -- The session's id.
    started.name, -- Its name, which need not be unique.
    started.owner, -- Who answers for it.
    started.host, -- The machine that recorded it.
    started.labels, -- The labels that it was given.
    started.profile, -- The kind of work that it is compared with.
    started.command, -- The command, quoted as for a shell.
    started.image, -- The path given to `--image`, or `host` for the host's `/usr`.
    started.policy_digest, -- The digest of the policy in force.
    coalesce(started.parent_session_id, sensors.parent_session_id) as parent_session_id, -- The session that it reruns, or goes on from after a snapshot or a restart of `attach`.
    started.ts as started_at, -- When it started.
    ended.ts as ended_at, -- When it ended. NULL while it runs.
    ended.exit_code, -- What `run` exited with. NULL under `attach`, or if the recorder itself was killed.
    coalesce(ended.clean, false) and losses.session_id is null as complete, -- Whether it ended cleanly, with no `lost` gap.
    sensors.witnesses, -- The witnesses that watched it.
    sensors.kernel, -- The release of the kernel that ran the workload.
    sensors.runtime, -- What ran that kernel, or started its container, with its version.
    sensors.probes, -- Which probes that kernel took.
    ended.reason as end_reason, -- Why it did not end cleanly.
    sensors.parent_seq, -- The last `seq` of the parent session that is this one's past too. NULL for a rerun.
    started.setup['home'] as home -- The lasting home that it had, which links it to the others that had it.
from (select * from lifecycle where event = 'session_start') as started
left join (select * from lifecycle where event = 'session_end') as ended
    on ended.session_id = started.session_id
left join (
    select
        session_id,
        array_agg(distinct witness order by witness) as witnesses,
        max(kernel) as kernel,
        coalesce(max(case when event = 'container_start' then runtime end), max(runtime)) as runtime,
        max(parent_session_id) as parent_session_id,
        max(parent_seq) as parent_seq,
        max(case when witness != 'host' then reason end) as probes
    from lifecycle
    where event in ('sensor_start', 'container_start')
    group by session_id
) as sensors on sensors.session_id = started.session_id
left join (select distinct session_id from gaps where kind = 'lost') as losses
    on losses.session_id = started.session_id
