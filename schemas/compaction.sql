-- The compaction rule. Spark runs it on each micro-batch, and replay across a backlog.
--
-- {events} holds a range of events, with two more columns: `cut`, up to which the range may be
-- compacted, and `lane`, which is equal for equal keys. Every window begins with the lane, so
-- Spark needs one shuffle only.
--
-- A lifetime runs from a fresh add to the remove that leaves no holder. If both are in the range
-- it is `dropped`, unless it was updated or added again. Of each producer's dropped ids, the
-- highest is marked `audit`: the standby must learn it, to suppress that producer's resend.
with births as (
    select
        *,
        max(case when kind = 'add' and fresh and piece = 0 then sequence end) over (
            partition by lane, epoch, destination, key
            order by sequence rows between unbounded preceding and current row
        ) as born
    from {events}
),

lifetimes as (
    select
        *,
        min(case when kind = 'remove' and gone then sequence end) over lifetime as died,
        max(case when kind = 'update' or (kind = 'add' and not fresh) then 1 else 0 end)
            over lifetime as touched
    from births
    window lifetime as (partition by lane, epoch, destination, key, born)
),

fates as (
    select
        *,
        kind = 'audit' or coalesce(
            born is not null and sequence <= died and died <= cut and touched = 0, false
        ) as dropped,
        regexp_extract(key, '^(.*):[0-9]+$', 1) as producer,
        try_cast(regexp_extract(key, ':([0-9]+)$', 1) as bigint) as serial
    from lifetimes
),

candidates as (
    select
        *,
        dropped and serial is not null and (kind = 'audit' or sequence = born) as candidate
    from fates
)

select
    *,
    row_number() over (
        partition by lane, epoch, producer order by candidate desc, serial desc, sequence
    ) = 1 and candidate as audit
from candidates
