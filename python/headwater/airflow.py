"""A task for Airflow 3."""

from typing import Any

from airflow.providers.standard.operators.python import PythonOperator

from headwater import run
from headwater._binary import PathLike


def project_task(
    task_id: str, project: PathLike, *, operator: dict[str, Any] | None = None, **options: Any
) -> PythonOperator:
    """Runs a project in the slot of the DAG's run, so that a retry loads nothing twice.

    `options` are those of `headwater.run`, and `operator` those of the task. Its value is each item's counts.
    """

    def load(dag_run: Any) -> dict[str, dict[str, int]]:
        result = run(project, at=(dag_run.logical_date or dag_run.run_after).isoformat(), **options)
        # Messages may quote values, so they stay out of Airflow's database.
        return {
            item.name: {key: count for key, count in vars(item).items() if isinstance(count, int)}
            for item in result.items
        }

    return PythonOperator(task_id=task_id, python_callable=load, **(operator or {}))
