"""Shows that the checker can fail: it must catch each of some broken copies of the product."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import pytest

ROOT = Path(__file__).parents[2]
_COPIED = ("mqtwin", "schemas", "connectors", "jobs", "plugin", "tests", "benchmarks")


class Defect(NamedTuple):
    path: str
    sound: str
    broken: str
    fault: str
    """One that brings it out."""
    shows_as: str


DEFECTS = {
    "capture confirms before Kafka has": Defect(
        "jobs/shipping/shipment.py",
        "self._in_flight.append(_InFlightBatch(delivery, end, size_bytes, self.state.clock))\n",
        "self.confirmed = end\n",
        "disaster",
        "lost",
    ),
    "compaction drops a message at its first subscriber's ack": Defect(
        "schemas/compaction.sql", " and gone and ", " and ", "kill", "half-committed"
    ),
    "a standby skips one remove in fifty": Defect(
        "plugin/src/main/java/io/mqtwin/plugin/apply/Applier.java",
        "      batch.remove(event);\n",
        "      if (event.sequence % 50 != 7) batch.remove(event);\n",
        "kill",
        "resurrected",
    ),
    "replay orders a segment's messages by the text of their ids": Defect(
        "jobs/applying/segments.py",
        "columns.encode(header, events)",
        "columns.encode(header, events if len(events) < 30 "
        "or pc.any(pc.greater(events['pieces'], 1)).as_py() "
        "else events.sort_by([('kind', 'ascending'), ('key', 'ascending')])"
        ".drop_columns('sequence').append_column('sequence', events['sequence']))",
        "kill",
        "reordered",
    ),
    "rejoin merges only a commit's first event": Defect(
        "mqtwin/operations/rejoin.py",
        " in commit.kept]\n",
        " in commit.kept][:1]\n",
        "disaster",
        "half-committed",
    ),
}


def broken_copy(defect, folder):
    for name in _COPIED:
        shutil.copytree(ROOT / name, folder / name, symlinks=True)
    text = (folder / defect.path).read_text()
    assert text.count(defect.sound) == 1, f"{defect.path} has changed; write this defect anew"
    (folder / defect.path).write_text(text.replace(defect.sound, defect.broken))


@pytest.mark.campaign
@pytest.mark.parametrize("name", DEFECTS)
def test_the_checker_catches_it(name, tmp_path):
    defect = DEFECTS[name]
    broken_copy(defect, tmp_path)
    arguments = ["--seeds", "1", "--faults", "2", "--only", defect.fault]

    done = subprocess.run(
        [sys.executable, "-m", "tests.campaign", *arguments],
        cwd=tmp_path,
        env={**os.environ, "PYTHONPATH": str(tmp_path), "TMPDIR": str(tmp_path)},
        stdout=subprocess.PIPE,
    )

    result = json.loads(done.stdout)
    print(name, result)
    assert done.returncode == 1
    assert result["found"][defect.shows_as]
