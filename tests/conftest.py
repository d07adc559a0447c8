"""These tests read Headwater's tables with other people's readers. HEADWATER_BINARY names the build to test."""

import json
import os
import subprocess
from pathlib import Path

import pytest
from deltalake import DeltaTable

from bench import servers

REPOSITORY = Path(__file__).resolve().parent.parent
#: Tests that kill a run at its failure points take steps of this size.
STRIDE = int(os.environ.get("HEADWATER_TEST_STRIDE", "1"))
# How much more memory the code of a debug build takes than that of a release.
DEBUG_MEGABYTES = 60 if "/debug/" in os.environ.get("HEADWATER_BINARY", "") else 0


class Project:
    """A project with one entity, `e`, which reads `staging/e`."""

    def __init__(self, root):
        self.root = root
        self.output = ""
        self.source = {"type": "staging"}
        self.options = {}
        self.define()
        self.command("init")

    def define(self, read=None, config=None, **settings):
        source = {"name": "in", "config": {"read": read or {}, **(config or {})}}
        entity = {"name": "e", "source": source, "settings": settings}
        project = {"name": "test", "sources": [{"name": "in", **self.source}], "entities": [entity], **self.options}
        (self.root / "headwater.yaml").write_text(json.dumps(project))

    def staged(self, name):
        (self.root / "staging/e").mkdir(parents=True, exist_ok=True)
        return self.root / "staging/e" / name

    def command(self, *arguments, code=0):
        environment = {name: value for name, value in os.environ.items() if name != "HEADWATER_KEY"}
        command = [os.environ["HEADWATER_BINARY"], *arguments]
        done = subprocess.run(command, cwd=self.root, env=environment, capture_output=True, text=True, check=False)
        self.output += done.stdout + done.stderr
        assert code is None or done.returncode == code, done.stderr
        return done

    def run(self, *arguments):
        return json.loads(self.command("run", "--json", *arguments).stdout)["entities"][0]

    def load(self, path, **definition):
        self.define(**definition)
        self.staged(path.name).write_bytes(path.read_bytes())
        self.run()
        return self.rows()

    def table(self, name="silver/e", **options):
        return DeltaTable(self.root / "lake" / name, **options)

    def rows(self, name="silver/e"):
        return self.table(name).to_pyarrow_table().to_pylist()


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path)


@pytest.fixture
def shared():
    """The public data sets, which are kept beside the repository and not in it."""
    folder = REPOSITORY.parent / "shared"
    if not (folder / "data").is_dir():
        pytest.skip("../shared/data is absent")
    return folder


@pytest.fixture(scope="module")
def minio():
    with servers.minio() as variables:
        yield variables


@pytest.fixture(scope="module")
def azurite():
    with servers.azurite() as variables:
        yield variables
