-- The compaction rule. Spark runs it on each micro-batch, and replay across a backlog.
--
-- Its input is a range of events with two more columns: `cut`, up to which the range may be
-- compacted, and `lane`, which is equal for equal keys. Every window begins with the lane, so
-- Spark needs one shuffle only. Read it from the inside out: Spark is slow to plan a `with`.
--
-- 3. A standby never gets a dropped message, so after a failover it would take a resend of that
--    message for a new one. To prevent that, `audit` marks each producer's dropped message with
--    the highest serial number. Replay sends its id, without the body, to the standby's duplicate
--    check, which ActiveMQ calls the producer audit. The mark is unrelated to the audit job.
select
    *,
    coalesce(
        serial = max(serial) over (partition by lane, epoch, producer), false
    ) as audit
from (
    select
        *,
        regexp_extract(key, '^(.*):', 1) as producer,
        case when kind = 'audit' or (died is not null and sequence = born)
            then try_cast(regexp_extract(key, ':([0-9]+)$', 1) as bigint)
        end as serial
    from (
        -- 2. A lifetime has `died` if it is dropped: its last holder removes it within the cut,
        --    and it is not updated or added again.
        select
            *,
            nullif(
                min(
                    case
                        when born is null then null
                        when kind = 'update' or (kind = 'add' and not fresh) then 0
                        when kind = 'remove' and gone and sequence <= cut then sequence
                    end
                ) over (partition by lane, epoch, destination, key, born),
                0
            ) as died
        from (
            -- 1. A lifetime is `born` at a fresh add, and has all later events of its key.
            select
                *,
                max(case when kind = 'add' and fresh and piece = 0 then sequence end) over (
                    partition by lane, epoch, destination, key
                    order by sequence rows between unbounded preceding and current row
                ) as born
            from ({events})
        )
    )
)
