"""Generated code, run by the real Airflow and Prefect, does what `headwater workflow run` does."""

import os
import subprocess

import pytest

AIRFLOW = """
import sys
from airflow.utils.db import initdb
initdb()
sys.path.insert(0, "dags")
from flow import dag
for task in dag.tasks:
    task.retries = 0
sys.exit(0 if dag.test().state == "failed" else 3)
"""
PREFECT = """
import sys
sys.path.insert(0, "dags")
import flow
flow.RETRIES = 0
sys.exit(0 if flow.workflow(return_state=True).is_failed() else 3)
"""


@pytest.fixture
def workflow(folder):
    """Each pipeline appends its name to one file. The stages are not listed in the order that they run."""
    folder.write("in.csv", "id\n1\n")
    step = {"op": "sql", "query": "select '${WHO}${MARK}' as who from input"}
    sink = {"type": "file", "path": "log.csv", "mode": "append"}
    folder.write(
        "p.yml", {"name": "p", "source": {"type": "file", "path": "${IN:-in.csv}"}, "transforms": [step], "sink": sink}
    )

    def entry(who, **more):
        return {"path": "p.yml", "name": 'a "name", with\nodd \\ things', "variables": {"WHO": who, **more}}

    stages = [
        {"name": "last", "depends_on": ["it's tolerant"], "pipelines": [entry("last")]},
        {"name": "dependent", "depends_on": ["strict"], "pipelines": [entry("dependent")]},
        {"name": "strict", "pipelines": [entry("first"), entry("broken", IN="absent.csv"), entry("after_broken")]},
        {
            "name": "it's tolerant",
            "continue_on_failure": True,
            "pipelines": [entry("x", IN="absent.csv"), entry("tolerated")],
        },
    ]
    folder.write("w.yml", {"name": 'The """flow', "description": "'''", "fail_fast": False, "stages": stages})
    return folder


@pytest.mark.parametrize("target", ["headwater", "airflow", "prefect"])
def test_the_order_and_the_skips_are_those_of_the_workflow(workflow, peer_python, target):
    if target == "headwater":
        workflow.command("workflow", "run", "w.yml", "-v", "MARK=!", code=1)
    else:
        workflow.command("workflow", "generate", "w.yml", "-t", target, "-o", "dags/flow.py", "--var", "MARK=!")
        settings = {
            "AIRFLOW_HOME": str(workflow.root),
            "AIRFLOW__CORE__LOAD_EXAMPLES": "false",
            "PREFECT_HOME": str(workflow.root),
            "PREFECT_SERVER_ANALYTICS_ENABLED": "false",
            "PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY": "false",
            "PREFECT_SERVER_EPHEMERAL_STARTUP_TIMEOUT_SECONDS": "180",
            "DO_NOT_TRACK": "1",
        }
        command = [peer_python, "-c", AIRFLOW if target == "airflow" else PREFECT]
        done = subprocess.run(
            command, cwd=workflow.root, env={**os.environ, **settings}, capture_output=True, text=True, check=False
        )
        assert done.returncode == 0, (done.stdout + done.stderr)[-5000:]
    assert (workflow.root / "log.csv").read_text().split() == ["who", "first!", "tolerated!", "last!"]
