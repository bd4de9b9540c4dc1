"""mqtwin's DAGs, for Airflow 3 with its Spark provider. docs/spark.md describes each.

They run mqtwin's command and never import it, as the provider replaces PySpark in Airflow's own
environment. The workers need MQTWIN_CONFIG, and MQTWIN_COMMAND if `mqtwin` is not on their PATH.
"""

import json
import os
import shlex
import subprocess
from datetime import timedelta
from typing import Any

from airflow.providers.apache.spark.hooks.spark_submit import SparkSubmitHook
from airflow.providers.standard.operators.bash import BashOperator
from airflow.providers.standard.sensors.bash import BashSensor
from airflow.sdk import DAG, BaseOperator

COMMAND = os.environ.get("MQTWIN_COMMAND", "mqtwin")
MAX_LAG = os.environ.get("MQTWIN_MAX_LAG", "60s")
LAG_PATIENCE_SECONDS = float(os.environ.get("MQTWIN_LAG_PATIENCE_SECONDS", "240"))
ONE_AT_A_TIME: dict[str, Any] = {"catchup": False, "max_active_runs": 1, "tags": ["mqtwin"]}


def mqtwin(task_id: str, *arguments: str) -> BashOperator:
    return BashOperator(task_id=task_id, bash_command=shlex.join([COMMAND, *arguments]))


class CompactOnce(BaseOperator):
    """It plans where it submits, as the plan names files that only this worker has."""

    hook: SparkSubmitHook | None = None

    def execute(self, context: Any) -> None:
        asked = [COMMAND, "submit-line", "compact", "--once", "--json"]
        plan = json.loads(subprocess.run(asked, stdout=subprocess.PIPE, check=True).stdout)
        application = plan.pop("application")
        self.hook = SparkSubmitHook(conn_id="spark_default", **plan)
        self.hook.submit(application)

    def on_kill(self) -> None:
        if self.hook is not None:
            self.hook.on_kill()


with DAG("mqtwin_catch_up", schedule=timedelta(minutes=5), **ONE_AT_A_TIME):
    CompactOnce(task_id="compact", retries=1) >> mqtwin("replay", "run", "replay", "--once")

with DAG("mqtwin_maintain", schedule="@hourly", **ONE_AT_A_TIME):
    mqtwin("maintain", "maintain")

with DAG("mqtwin_audit", schedule="@daily", **ONE_AT_A_TIME):
    mqtwin("audit", "audit")
    mqtwin("verify", "verify")

with DAG("mqtwin_lag", schedule=timedelta(minutes=5), **ONE_AT_A_TIME):
    BashSensor(
        task_id="within_objective",
        bash_command=shlex.join([COMMAND, "status", "--timeout", "5s", "--max-lag", MAX_LAG]),
        poke_interval=min(15, LAG_PATIENCE_SECONDS),
        timeout=LAG_PATIENCE_SECONDS,
    )

# Give the workers the application's login as MQTWIN_CLIENT_USER and MQTWIN_CLIENT_PASSWORD.
with DAG("mqtwin_rehearse", schedule="@weekly", **ONE_AT_A_TIME):
    mqtwin("rehearse", "rehearse")

with DAG("mqtwin_drill", schedule=None, **ONE_AT_A_TIME):
    mqtwin("drill", "drill", "--yes")
