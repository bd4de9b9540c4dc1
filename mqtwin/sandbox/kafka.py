"""The commands that format and start a Kafka node. Each runs in the node's folder."""

import base64
import subprocess
import uuid
from pathlib import Path

from mqtwin.connectors.jvm.jars import find_jars
from mqtwin.connectors.jvm.java import class_path, java_tool
from mqtwin.schemas.errors import MqtwinError


def command(*program: str) -> list[str]:
    jars = class_path(find_jars("kafka"))
    return [java_tool("java"), "@jvm.options", "-cp", jars, *program, "kafka.properties"]


def new_cluster_id() -> str:
    return base64.urlsafe_b64encode(uuid.uuid4().bytes).decode().rstrip("=")


def format_store(home: Path, cluster: str) -> None:
    tool = command("kafka.tools.StorageTool", "format", f"--cluster-id={cluster}", "-c")
    done = subprocess.run(tool, cwd=home, capture_output=True, text=True)
    if done.returncode != 0:
        raise MqtwinError(f"Kafka could not format {home}: {(done.stdout + done.stderr)[-500:]}")
