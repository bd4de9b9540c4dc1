"""A micro-batch is bounded in bytes, and a group changes its stream only for good reason."""

import random

import pytest

from mqtwin.jobs.compaction.backlog import FAR_BYTES, Backlog, is_misfit, record_limit

MAX_RECORDS, MAX_BYTES = 20_000, 64 << 20


@pytest.mark.parametrize("seed", range(50))
def test_a_limit_that_is_kept_bounds_the_batch_and_a_new_one_is_kept(seed):
    chance = random.Random(seed)
    backlogs = [
        Backlog(int(10 ** chance.uniform(0, 6)), 10 ** chance.uniform(2, 5.7))
        for _ in range(chance.randint(1, 30))
    ]
    wanted = record_limit(backlogs, MAX_RECORDS, MAX_BYTES)
    records = sum(each.records for each in backlogs)
    mean_bytes = sum(each.size_bytes for each in backlogs) / records

    assert 1 <= wanted <= MAX_RECORDS and not is_misfit(wanted, backlogs, MAX_RECORDS, MAX_BYTES)
    for limit in (1, 100, wanted, wanted * 1.4, wanted * 3, MAX_RECORDS):
        if not is_misfit(limit, backlogs, MAX_RECORDS, MAX_BYTES):
            assert min(limit, records) * mean_bytes < 1.52 * MAX_BYTES


def test_a_group_is_far_behind_at_once_and_returns_only_after_a_calm_time():
    backlog, seen = Backlog(record_bytes=FAR_BYTES / 100), []
    for now, records in enumerate([1, 101, 1, 1, 50, 1, 1, 1, 1700, 200, 200, 200]):
        backlog.records = records
        backlog.judge(now * 4, MAX_RECORDS)
        seen.append(backlog.tier)

    assert seen == [0, 1, 1, 1, 1, 1, 1, 0, 2, 2, 2, 1]


def test_only_a_backlog_that_the_last_batch_says_little_about_is_measured():
    backlog = Backlog()
    backlog.compacted(500, 500_000)
    needs = []
    for backlog.records in (100, 1000, 5000):
        needs.append(backlog.needs_measuring)
    backlog.measure(0, lambda offsets: [500_000] * len(offsets), MAX_RECORDS, MAX_BYTES)

    assert (needs, backlog.needs_measuring) == ([False, False, True], False)


@pytest.mark.parametrize(("readable", "limit"), [(0, 128), (300, 427)])
def test_records_that_cannot_be_read_count_as_the_largest(readable, limit):
    backlog = Backlog(records=10_000)

    backlog.measure(0, lambda _: [100] * readable, MAX_RECORDS, MAX_BYTES)

    assert record_limit([backlog], MAX_RECORDS, MAX_BYTES) == limit


SEND, JOINED_SENDS, RECEIVE, HEARTBEAT = [110_000], [430_000], [5_000], [150]
LOGS = {
    "sends and receives in turn": (SEND * 400 + RECEIVE * 200) * 8,
    "few records hold most bytes": (JOINED_SENDS * 160 + RECEIVE * 320) * 16,
    "a flood after a quiet day": HEARTBEAT * 40_000 + SEND * 15_000,
    "a flood before a quiet day": SEND * 3_000 + HEARTBEAT * 40_000,
    "a short flood in a quiet day": HEARTBEAT * 9_000 + JOINED_SENDS * 800 + HEARTBEAT * 9_000,
}


@pytest.mark.parametrize("name", LOGS)
@pytest.mark.parametrize("seed", range(10))
def test_batches_stay_bounded_where_the_size_of_records_changes(name, seed):
    log, offset, backlog = LOGS[name], random.Random(seed).randrange(1000), Backlog()
    limit, batches, read = MAX_RECORDS, [], []

    def sizes_of(offsets):
        for each in offsets:
            read.append(each)
            yield log[each]

    while offset < len(log):
        backlog.records = len(log) - offset
        if backlog.needs_measuring:
            backlog.measure(offset, sizes_of, MAX_RECORDS, MAX_BYTES)
        if is_misfit(limit, [backlog], MAX_RECORDS, MAX_BYTES):
            limit = record_limit([backlog], MAX_RECORDS, MAX_BYTES)
        batch = log[offset : offset + limit]
        backlog.compacted(len(batch), sum(batch))
        offset += len(batch)
        batches.append(sum(batch))

    assert max(batches) < 1.52 * MAX_BYTES and len(batches) < 60
    assert len(read) == len(set(read))


@pytest.mark.parametrize(("groups", "max_bytes"), [(10, MAX_BYTES), (1, FAR_BYTES)])
def test_a_batch_that_takes_only_the_large_start_of_each_backlog_is_bounded(groups, max_bytes):
    log = JOINED_SENDS * 200 + HEARTBEAT * 19_800
    backlogs = [Backlog(len(log)) for _ in range(groups)]
    for each in backlogs:
        each.measure(0, lambda offsets: log[offsets.start : offsets.stop], MAX_RECORDS, MAX_BYTES)

    limit = record_limit(backlogs, MAX_RECORDS, max_bytes)

    assert 0.9 * max_bytes < groups * sum(log[: limit // groups]) <= max_bytes
