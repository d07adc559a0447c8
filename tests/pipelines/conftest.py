import json
import os
import subprocess

import pyarrow.parquet as pq
import pytest


class Folder:
    """A working folder in which pipeline files are run."""

    def __init__(self, root):
        self.root = root
        self.environment = {}

    def write(self, name, text):
        (self.root / name).parent.mkdir(parents=True, exist_ok=True)
        (self.root / name).write_text(text if isinstance(text, str) else json.dumps(text))

    def command(self, *arguments, code=0):
        done = subprocess.run(
            [os.environ["HEADWATER_BINARY"], *arguments],
            cwd=self.root,
            env={**os.environ, **self.environment},
            capture_output=True,
            text=True,
            check=False,
        )
        assert code is None or done.returncode == code, done.stderr
        return done

    def run(self, source, sink="out.parquet", *arguments, code=0, **keys):
        """A source or a sink may be just a path."""
        source, sink = ({"type": "file", "path": end} if isinstance(end, str) else end for end in (source, sink))
        self.write("p.yml", {"name": "p", "source": source, "sink": sink, **keys})
        return json.loads(self.command("run", "p.yml", "--json", *arguments, code=code).stdout)

    def output(self, name="out.parquet"):
        return pq.read_table(self.root / name)


@pytest.fixture
def folder(tmp_path):
    return Folder(tmp_path)


@pytest.fixture(scope="session")
def peer_python():
    """The Python that has QuickETL, Airflow and Prefect."""
    return os.environ["HEADWATER_PEER_PYTHON"]
