"""A sandbox that fails or is interrupted leaves no process behind."""

import os
import signal
import socket
import subprocess

import psutil
import pytest

from mqtwin.sandbox.layout import Layout
from mqtwin.sandbox.process import Process
from mqtwin.schemas.settings import split_address
from tests.rig.pair import MQTWIN, mqtwin
from tests.rig.waiting import eventually


def processes_in(folder):
    listed = psutil.process_iter(["cwd"])
    return [each for each in listed if (each.info["cwd"] or "").startswith(str(folder))]


def test_a_failed_up_names_the_cause_and_ends_what_it_started(tmp_path):
    layout = Layout(tmp_path)
    layout.write()
    with socket.create_server(split_address(layout.endpoints()["sites"]["west"]["stomp"])):
        done = mqtwin("sandbox", "up", tmp_path)
    assert done.returncode == 1
    assert "west could not open to clients" in done.stderr
    assert "Address already in use" in done.stderr
    assert processes_in(tmp_path) == []


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_an_interrupted_demo_leaves_no_process_and_no_file(tmp_path, number):
    with subprocess.Popen([*MQTWIN, "demo"], env={**os.environ, "TMPDIR": str(tmp_path)}) as demo:
        eventually(lambda: len(processes_in(tmp_path)) >= 5)
        demo.send_signal(number)
        assert demo.wait(60) != 0
    eventually(lambda: not processes_in(tmp_path) and not list(tmp_path.glob("mqtwin-demo*")), 30)


def test_a_missing_or_old_jdk_gets_one_plain_sentence(tmp_path):
    environment = {**os.environ, "JAVA_HOME": str(tmp_path)}
    missing = mqtwin("sandbox", "up", tmp_path / "box", env=environment)
    java = tmp_path / "bin" / "java"
    java.parent.mkdir()
    java.write_text("#!/bin/sh\necho 'openjdk version \"1.8.0_402\"' >&2\n")
    java.chmod(0o755)
    old = mqtwin("sandbox", "up", tmp_path / "box", env=environment)

    for done, cause in ((missing, "found no java"), (old, "is version 8")):
        assert done.returncode == 1
        assert done.stderr.startswith("mqtwin: mqtwin needs a JDK of version 17 or later")
        assert cause in done.stderr
        assert done.stderr.count("\n") == 1


def test_a_folder_that_is_no_sandbox_is_left_alone(tmp_path):
    (tmp_path / "mqtwin.yaml").write_text("mine")
    for command in (["up", tmp_path], ["down", tmp_path], ["kill", tmp_path, "east"]):
        assert mqtwin("sandbox", *command).returncode == 2
    assert [each.read_text() for each in tmp_path.iterdir()] == ["mine"]


def test_a_process_that_only_has_a_parts_old_id_is_not_killed(tmp_path):
    with subprocess.Popen(["sleep", "60"], start_new_session=True) as stranger:
        (tmp_path / "process").write_text(f"{stranger.pid} -5.0")
        Process(tmp_path, tmp_path / "log").end()
        assert stranger.poll() is None
        stranger.kill()
