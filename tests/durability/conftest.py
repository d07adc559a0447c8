import os
import subprocess


def deliver(project, day, rows=200):
    lines = "".join(f"{n},{n * day % 7}\n" for n in range(day, day + rows))
    project.staged("all.csv").write_text(f"id,value\n{lines}")


def start(project, *arguments, before=(), **variables):
    command = [*before, os.environ["HEADWATER_BINARY"], *arguments]
    environment = {**os.environ, **variables}
    return subprocess.Popen(command, cwd=project.root, env=environment, stderr=subprocess.PIPE, text=True)


def totals(project):
    tables = ("bronze.e", "silver.e", "table_changes('silver.e', 0)")
    query = " union all ".join(f"select {at}, count(*), sum(id * value) from {name}" for at, name in enumerate(tables))
    return project.command("sql", "--format", "csv", f"{query} order by 1").stdout
