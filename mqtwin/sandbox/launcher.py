"""The main class of a sandbox's brokers. It has a jar of its own, which users never install."""

from importlib.resources import files
from pathlib import Path

from mqtwin.connectors.jvm.java import build_jar

LAUNCHER_CLASS = "io.mqtwin.sandbox.Launcher"


def launcher_jar() -> Path:
    sources = Path(str(files("mqtwin.sandbox")), "java")
    return build_jar("mqtwin-launcher", sources, 11, ["activemq"])
