import os
import re
import time
from contextlib import ExitStack

import pytest
import requests

from bench.console import serving
from tests.conftest import Project

DEFINITION = """\
name: shop   # the project
sources:
  - {name: hand, type: manual}
  - {name: drop, type: staging}
entities:
  - name: people
    source: {name: hand}
    settings:
      keys: [id]   # from HR
      fields:
        card: {mask: last4}
    checks:
      - {type: expression, expr: id > 0}
  - name: towns
    source: {name: drop}
models:
  - name: person
    business_key: [id]
    attributes: {id: integer, name: string, town: string}
    mappings:
      # HR is the only source
      - entity: people
        attributes:
          id: id
          name: name   # as typed
"""
PEOPLE = "id,name,town,card\n1,Ada,Lund,4111222233334444\n2,Bo,Ume,4111222233335555\n"


def eventually(probe, seconds=30):
    deadline = time.monotonic() + seconds
    while not (found := probe()):
        assert time.monotonic() < deadline, "it did not happen in time"
        time.sleep(0.05)
    return found


class Served:
    def __init__(self, root, process, greeting):
        self.root, self.process, self.greeting = root, process, greeting
        self.url = re.findall(r"http://[0-9.:]+", greeting)[0]
        self.tokens = re.findall(r"token=(\w+)", greeting)

    def ask(self, path, body=None, *, code=200, token=0, headers=None, **options):
        given = {} if token is None else {"Authorization": f"Bearer {self.tokens[token]}"}
        method = "GET" if body is None and "data" not in options else "POST"
        answer = requests.request(
            method, self.url + path, json=body, headers=given | (headers or {}), allow_redirects=False, **options
        )
        assert answer.status_code == code, answer.text
        return answer

    def api(self, path, body=None, **options):
        return self.ask(f"/api{path}", body, **options).json()

    def run(self, **request):
        job = self.api("/runs", request, code=202)
        return eventually(lambda: self.api(f"/jobs/{job['id']}").get("report"))

    def load(self, text):
        self.api("/entities/people/uploads?file=people.csv", data=text.encode())
        report = self.run()
        # The scheduler follows a load with a run of the models, at its next tick.
        eventually(lambda: all(self.is_idle() for _ in range(8)))
        return report

    def is_idle(self):
        time.sleep(0.2)
        return all(job["state"] != "running" for job in self.api("/jobs")["jobs"])

    def rows(self, query):
        return self.api("/sql", {"query": query})["rows"]

    def refusal(self, path, body=None, code=400, **options):
        return self.api(path, body, code=code, **options)["errors"][0]["message"]


@pytest.fixture
def serve(tmp_path):
    Project(tmp_path)
    (tmp_path / "headwater.yaml").write_text(DEFINITION)
    (tmp_path / "staging/towns").mkdir(parents=True)
    (tmp_path / "staging/towns/a.csv").write_text("town\nLund\n")
    with ExitStack() as stack:
        yield lambda *options, **variables: Served(
            tmp_path, *stack.enter_context(serving(os.environ["HEADWATER_BINARY"], tmp_path, *options, **variables))
        )


@pytest.fixture
def served(serve):
    return serve()
