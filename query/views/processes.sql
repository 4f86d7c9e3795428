-- A process. Its threads are not listed.
select
    session_id, -- The session that it ran in.
    process_id, -- Its id, never reused.
    max(parent_id) as parent_id, -- The process that forked it. NULL for the command itself.
    max(pid) as pid, -- Its process number, outside any pid namespace that the workload made.
    last_value(exe order by seq) as exe, -- Its last program.
    last_value(cmdline order by seq) filter (where cmdline is not null) as cmdline, -- The command line of its last exec, or the one that it was found with. NULL if it only forked.
    min(ts) filter (where event = 'process_start') as started_at, -- When it was forked, or found running.
    max(ts) filter (where event = 'process_end') as ended_at, -- When its last thread ended.
    max(exit_code) as exit_code, -- Its exit code. NULL after a signal.
    max(signal) as signal, -- The number of the signal that ended it.
    last_value(call_id order by call_id is not null, seq) as call_id, -- The tool call that caused it.
    last_value(call_link order by call_id is not null, seq) as call_link, -- How that is known, as in `execs`.
    bool_or(was_running) as was_running -- Whether it was running before the session could see it.
from (
    select session_id, process_id, parent_id, pid, exe, seq, ts, event, exit_code, signal, command as cmdline, call_id, call_link,
        reason is not null as was_running
    from lifecycle
    where event in ('process_start', 'process_end')
    union all
    select
        session_id, process_id, parent_id, pid, exe, seq, ts,
        'exec' as event, null as exit_code, null as signal, cmdline, call_id, call_link, false as was_running
    from execs
    where errno = 0
)
group by session_id, process_id
