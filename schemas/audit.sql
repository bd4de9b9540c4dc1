-- Builds the data frames that expectations.yaml judges.
--
-- The input tables:
--   arrived  the events that are new to the audit
--   carried  the older rows that were still needed
--   spans    the sequences (low, high] that each epoch must have gained, and the last sequence
--            that took `effect`, because a failover can tear a commit
--   cuts     the cut of each new batch
--   batches  the time of each new batch
--   applied  each position that a site reached
--   leaders  the primary of each epoch

-- A row for each batch, and one for whatever is missing at the end of an epoch.
create table events as
with placed as (
    select *, {place} as place from arrived
),
numbered as (
    select batch, epoch, sequence, low, kind, piece, pieces, commit_end,
        coalesce(lag(sequence) over own, low) as previous,
        lag(piece) over own as previous_piece,
        lag(pieces) over own as previous_pieces
    from arrived join spans using (epoch)
    window own as (partition by epoch order by sequence, batch)
),
removes as (
    select batch, epoch, sequence, kind, is_new,
        max(place) filter (kind = 'add') over life as born,
        max(place) filter (kind = 'remove' and gone) over life as ended
    from (
        select batch, epoch, sequence, kind, gone, destination, key, place, true as is_new from placed
        union all
        select batch, epoch, sequence, kind, gone, destination, key, {place}, false from carried
    ) left join spans using (epoch)
    where key != '' and sequence <= coalesce(effect, sequence)
    window life as (
        partition by destination, key order by place
        range between unbounded preceding and 1 preceding
    )
),
faults as (
    select batch, epoch, sequence,
        greatest(sequence - greatest(previous, low) - 1, 0) as missing,
        (sequence <= greatest(previous, low))::int as repeated,
        0 as orphaned,
        -- The pieces of an event are neighbours, and only the last can end a commit.
        (
            (commit_end and piece < pieces - 1)
            or coalesce(piece != (previous_piece + 1) % previous_pieces and sequence > previous, false)
        )::int as torn
    from numbered
    union all
    select null, epoch, high, greatest(high - greatest(low, max(sequence)), 0), 0, 0, 0
    from spans left join arrived using (epoch) group by epoch, low, high
    union all
    select batch, epoch, sequence, 0, 0, 1, 0 from removes
    where is_new and kind = 'remove' and (born is null or ended > born)
    union all
    select batch, epoch, sequence, 0, 0, 0, 1 from arrived semi join cuts using (epoch, sequence)
    where not commit_end
)
select batch, epoch,
    min(sequence) filter (missing + repeated + orphaned + torn > 0) as first_fault,
    sum(missing)::bigint as missing, sum(repeated)::bigint as repeated,
    sum(orphaned)::bigint as orphaned, sum(torn)::bigint as torn
from faults group by all order by epoch, batch;

-- A row for each batch and place: the age of its oldest event when it was in Delta, or on a standby.
create table lag as
with oldest as (
    select batch, epoch, min(time) as committed, min({place}) as place from arrived
    where {place} > {floor} group by all
)
select batch, 'Delta' as reached, (time - committed) / 1000 as seconds
from oldest join batches using (batch)
union all
select oldest.batch, standbys.site, (applied.time - committed) / 1000
from oldest cross join (select distinct site from applied) standbys
anti join leaders on leaders.epoch = oldest.epoch and leaders.site = standbys.site
asof join applied on applied.site = standbys.site and oldest.place <= applied.place;
