//! A workflow as Python for another scheduler. Each task runs one step of the workflow file, so variables and
//! secrets are read when it runs and are never written out.

use std::{fmt::Write, path::Path};

use headwater_spec::{Context, Invocation, Result, names, workflow::Workflow};
use serde_json::json;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Scheduler {
    #[default]
    Airflow,
    Prefect,
}

#[derive(Clone, Debug, Default)]
pub struct GenerateOptions {
    pub target: Scheduler,
    /// Default: the workflow's name.
    pub dag_id: Option<String>,
    /// A cron expression.
    pub schedule: Option<String>,
}

const RUN_STEP: &str = r#"

def run_step(step: str) -> None:
    command = [os.environ.get("HEADWATER_BINARY", "headwater"), "workflow", "run", WORKFLOW, f"--only={step}", *OPTIONS]
    subprocess.run(command, cwd=BASE_PATH, check=True)
"#;

const AIRFLOW_IMPORTS: &str = "import os
import subprocess
from datetime import datetime, timedelta

try:
    from airflow.providers.standard.operators.empty import EmptyOperator
    from airflow.providers.standard.operators.python import PythonOperator
    from airflow.sdk import DAG, TaskGroup
except ImportError:  # Airflow 2
    from airflow import DAG
    from airflow.operators.empty import EmptyOperator
    from airflow.operators.python import PythonOperator
    from airflow.utils.task_group import TaskGroup
";

const AIRFLOW: &str = r#"

with DAG(
    dag_id=NAME,
    description=DESCRIPTION,
    schedule=SCHEDULE,
    start_date=datetime(2025, 1, 1),
    catchup=False,
    default_args={"retries": 1, "retry_delay": timedelta(minutes=5)},
) as dag:
    groups = {stage: TaskGroup(group_id=stage) for stage in dict.fromkeys(step["stage"] for step in STEPS)}
    tasks = []
    for step in STEPS:
        group = groups[step["stage"]]
        task = PythonOperator(task_id=step["task"], task_group=group, python_callable=run_step, op_args=[step["id"]])
        task.set_upstream([tasks[other] for other in step["needs"]])
        if step["after"]:
            turn = EmptyOperator(task_id=step["task"] + "-turn", task_group=group, trigger_rule="all_done")
            [tasks[other] for other in step["after"]] >> turn >> task
        tasks.append(task)
    # A run is judged by its last tasks, so one of them must see every failure.
    if any(step["after"] for step in STEPS):
        tasks >> EmptyOperator(task_id="all-succeeded")
"#;

const PREFECT_IMPORTS: &str = "import argparse
import os
import subprocess

from prefect import flow, task
from prefect.futures import wait
";

const PREFECT: &str = r#"

@flow(name=NAME, description=DESCRIPTION)
def workflow() -> None:
    futures = []
    for step in STEPS:
        wait([futures[other] for other in step["needs"] + step["after"] if futures[other]])
        is_clear = all(futures[other] and futures[other].state.is_completed() for other in step["needs"])
        run = task(run_step, name=step["stage"] + "." + step["task"], retries=RETRIES, retry_delay_seconds=60)
        futures.append(run.submit(step["id"]) if is_clear else None)
    wait([future for future in futures if future])
    for future in filter(None, futures):
        future.result()


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--serve", action="store_true", help="serves the flow from this process")
    parser.add_argument("--deploy", action="store_true", help="deploys the flow to PREFECT_WORK_POOL")
    parser.add_argument("--cron", default=SCHEDULE)
    options = parser.parse_args()
    if options.deploy:
        folder, file = os.path.split(os.path.abspath(__file__))
        pool = os.environ.get("PREFECT_WORK_POOL", "default")
        flow.from_source(folder, file + ":workflow").deploy(NAME, work_pool_name=pool, cron=options.cron)
    elif options.serve:
        workflow.serve(NAME, cron=options.cron)
    else:
        workflow()
"#;

/// A JSON string is a Python string too.
fn python(text: Option<&str>) -> String {
    text.map_or("None".to_owned(), |text| json!(text).to_string())
}

/// A name that both schedulers take, and that none of `taken` has.
fn identifier(name: &str, taken: &[String]) -> String {
    let safe: String = name.chars().take(100).map(|c| if c.is_ascii_alphanumeric() { c } else { '_' }).collect();
    names::unique(if safe.is_empty() { "_" } else { &safe }, |name| {
        taken.iter().any(|other| other.eq_ignore_ascii_case(name))
    })
}

/// `path` is the workflow's file. What `invocation` holds is written into the code.
pub fn generate(
    workflow: &Workflow,
    path: &Path,
    invocation: &Invocation,
    options: &GenerateOptions,
) -> Result<String> {
    options
        .schedule
        .iter()
        .filter(|text| !text.starts_with('@'))
        .try_for_each(|text| text.parse::<headwater_spec::Cron>().map(drop))?;
    let base = std::env::current_dir().context("find the working folder")?;
    let choices = [
        ("env", invocation.env.clone()),
        ("profile", invocation.profile.clone()),
        ("engine", invocation.engine.map(|engine| engine.to_string())),
    ];
    let variables = invocation.variables.iter().map(|(name, value)| format!("--var={name}={value}"));
    let flags: Vec<String> =
        variables.chain(choices.into_iter().filter_map(|(flag, value)| Some(format!("--{flag}={}", value?)))).collect();
    let (imports, body) =
        if options.target == Scheduler::Airflow { (AIRFLOW_IMPORTS, AIRFLOW) } else { (PREFECT_IMPORTS, PREFECT) };
    let mut code = format!(
        "\"\"\"Written by `headwater workflow generate`. Generate it again when the workflow's stages change.\"\"\"\n\n{imports}\n"
    );
    let name = options.dag_id.clone().unwrap_or_else(|| identifier(&workflow.name, &[]));
    let base = format!(
        "os.environ.get(\"HEADWATER_BASE_PATH\") or os.environ.get(\"QUICKETL_BASE_PATH\") or {}",
        python(base.to_str())
    );
    let constants = [
        ("NAME", python(Some(&name))),
        ("DESCRIPTION", python(workflow.description.as_deref())),
        ("SCHEDULE", python(options.schedule.as_deref())),
        ("BASE_PATH", base),
        ("WORKFLOW", python(path.to_str())),
        ("OPTIONS", json!(flags).to_string()),
    ];
    let retries = (options.target == Scheduler::Prefect).then(|| ("RETRIES", "2".to_owned()));
    constants.into_iter().chain(retries).for_each(|(name, value)| _ = writeln!(code, "{name} = {value}"));
    code += "# A step is skipped unless those that it `needs` succeed. It waits for those that it comes `after`.\nSTEPS = [\n";
    let (mut stages, mut tasks) = (Vec::new(), vec![Vec::new(); workflow.stages.len()]);
    workflow.stages.iter().for_each(|stage| stages.push(identifier(&stage.name, &stages)));
    for step in workflow.steps() {
        let (entry, taken) = (workflow.entry(&step), &mut tasks[step.stage]);
        taken.push(identifier(entry.name(), taken));
        let row = json!({"id": step.id, "stage": stages[step.stage], "task": taken.last(), "path": entry.path, "needs": step.task.needs, "after": step.task.after});
        _ = writeln!(code, "    {row},");
    }
    Ok(code + "]\n" + RUN_STEP + body)
}
