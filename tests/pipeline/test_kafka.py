"""Where Kafka or its client does not do what one would expect."""

import contextlib
import os

import pytest
from confluent_kafka.admin import NewTopic

from mqtwin.connectors.kafka.kafka_log import KafkaLog
from mqtwin.connectors.kafka.topics import Topics
from mqtwin.connectors.settings_file import load_settings
from mqtwin.sandbox.layout import GROUP
from mqtwin.schemas.errors import UnavailableError
from tests.rig.waiting import eventually


def other_log(pair, topic, timeout_seconds=10):
    return KafkaLog(load_settings(pair.settings_with(topic=topic)), GROUP, timeout_seconds)


def test_a_leader_that_does_not_answer_is_not_taken_for_an_empty_log(pair, monkeypatch):
    with KafkaLog(pair.settings, GROUP, timeout_seconds=2) as log:
        known = eventually(log.extent, 30)
        monkeypatch.setattr(log, "topic_id", lambda: known.topic_id)  # as another node would say
        with pair.suspended("kafka"), pytest.raises(UnavailableError, match="cannot measure"):
            log.extent()


def test_a_topic_can_be_measured_as_soon_as_it_is_made(pair, queue):
    for number in range(10):
        with other_log(pair, f"{queue}.{number}") as log:
            assert log.create()
            assert log.extent().high == 0


def test_an_end_before_a_confirmed_record_is_not_believed(pair, queue):
    admin = pair.kafka_admin()
    with other_log(pair, queue) as log, other_log(pair, queue) as operator:
        log.create()
        log.append([b"record"])
        admin.delete_topics([queue])[queue].result()
        eventually(lambda: not operator.exists())
        operator.create()

        with pytest.raises(UnavailableError, match="ends before offset 0"):
            log.extent()
        assert log.extent().high == 0


def test_a_topic_that_passes_the_check_takes_a_backlog_that_does_not_compress(pair, queue):
    admin, topic = pair.kafka_admin(), NewTopic(queue, 1, 1, config={"max.message.bytes": "600000"})
    admin.create_topics([topic])[queue].result()
    with other_log(pair, queue) as log:
        frames = [os.urandom(size) for size in (300_000, 310_000, 512 << 10, 200_000) * 2]
        assert log.append(frames) == list(range(8))


def test_the_sizes_of_compressed_records_are_their_own_and_end_with_the_log(pair, queue):
    sizes = [100, 400_000, 7, 30_000] * 50
    with other_log(pair, queue) as log, contextlib.closing(Topics(pair.settings.kafka)) as topics:
        log.create()
        log.append([bytes(size) for size in sizes])

        assert next(topics.record_sizes(queue, range(1, 200))) == sizes[1]
        assert list(topics.record_sizes(queue, range(2, 150))) == sizes[2:150]
        assert list(topics.record_sizes(queue, range(190, 300))) == sizes[190:]
        assert list(topics.record_sizes(queue, range(300, 400))) == []


def test_a_missing_topic_is_not_made_with_the_defaults_of_the_cluster(pair, queue):
    def eager(text):
        return text.replace("auto.create.topics.enable=false", "auto.create.topics.enable=true")

    with pair.editing("kafka", "kafka.properties", eager):
        pair.kill("kafka")
        pair.start("kafka")
    try:
        with other_log(pair, queue, timeout_seconds=3) as log, pytest.raises(UnavailableError):
            log.append([b"record"])
        with other_log(pair, queue) as log:
            assert not log.exists()
    finally:
        pair.kill("kafka")
