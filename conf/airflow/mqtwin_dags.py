"""mqtwin's DAGs, for Airflow 3 with its Spark provider. docs/airflow.md describes each.

They run mqtwin's command and never import it, as the provider replaces PySpark in Airflow's own
environment. The workers need MQTWIN_CONFIG, and MQTWIN_COMMAND if `mqtwin` is not on their PATH.
"""

import json
import os
import shlex
import subprocess
from datetime import timedelta
from typing import Any

from airflow.providers.apache.spark.operators.spark_submit import SparkSubmitOperator
from airflow.providers.standard.operators.bash import BashOperator
from airflow.providers.standard.sensors.bash import BashSensor
from airflow.sdk import DAG, task

COMMAND = os.environ.get("MQTWIN_COMMAND", "mqtwin")
MAX_LAG = os.environ.get("MQTWIN_MAX_LAG", "60s")
LAG_PATIENCE_SECONDS = float(os.environ.get("MQTWIN_LAG_PATIENCE_SECONDS", "240"))
ONE_AT_A_TIME: dict[str, Any] = {"catchup": False, "max_active_runs": 1, "tags": ["mqtwin"]}


def mqtwin(task_id: str, *arguments: str) -> BashOperator:
    return BashOperator(task_id=task_id, bash_command=shlex.join([COMMAND, *arguments]))


@task
def plan_compact() -> list[dict[str, Any]]:
    """The jars, code and properties, as the worker that submits them has them."""
    asked = [COMMAND, "submit-line", "compact", "--once", "--json"]
    return [json.loads(subprocess.run(asked, stdout=subprocess.PIPE, check=True).stdout)]


with DAG("mqtwin_catch_up", schedule=timedelta(minutes=5), **ONE_AT_A_TIME):
    submit = SparkSubmitOperator.partial(task_id="compact", conn_id="spark_default", retries=1)
    submit.expand_kwargs(plan_compact()) >> mqtwin("replay", "run", "replay", "--once")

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

with DAG("mqtwin_drill", schedule=None, **ONE_AT_A_TIME):
    mqtwin("drill", "drill", "--yes")
