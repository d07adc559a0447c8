"""Lakes on MinIO and on Azurite."""

import contextlib
import http.client
import http.server
import os
import random
import signal
import socket
import struct
import subprocess
import threading
import uuid

import pytest
from deltalake import DeltaTable

from bench import servers
from tests.conftest import REPOSITORY, Project
from tests.durability.conftest import deliver, start, totals


def parts_of_the_suite():
    """First what depends most on the store, and then each module that has tests."""
    yield pytest.param(["writers_that_race", "runs_at_once", "is_rolled_forward", "cases::silver"], id="core")
    for file in sorted((REPOSITORY / "crates/cli/tests/behaviour").glob("*.rs")):
        if "#[test]" in file.read_text():
            yield pytest.param([f"{file.stem}::"], id=file.stem, marks=pytest.mark.long)


# Azurite slows down as it fills, and stalls when it collects garbage after ten minutes, so each part gets a new server.
@pytest.mark.parametrize("filters", list(parts_of_the_suite()))
@pytest.mark.parametrize(("server", "url"), [("minio", "s3://lake"), ("azurite", "az://lake")])
def test_the_behaviour_suite_passes(server, url, filters):
    command = ["cargo", "test", "--locked", "--workspace", "--test", "behaviour", "--", *filters]
    with getattr(servers, server)() as variables:
        variables = os.environ | variables | {"HEADWATER_TEST_STORE": url, "HEADWATER_TEST_STRIDE": "7"}
        done = subprocess.run(command, cwd=REPOSITORY, env=variables, capture_output=True, text=True, check=False)
    assert "running 0 tests" not in done.stdout
    assert done.returncode == 0, done.stdout + done.stderr


class Relay(http.server.BaseHTTPRequestHandler):
    """Passes requests on. The server's `fate` may have one refused, its answer lost, or its connection reset."""

    def relay(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        fate = self.server.fate(self.command, self.path)
        if fate == "refused":
            return self.send_error(503)
        with contextlib.closing(http.client.HTTPConnection(self.server.behind)) as behind:
            behind.request(self.command, self.path, body, dict(self.headers))
            answer = behind.getresponse()
            content = answer.read()
        if fate == "reset":
            self.connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            return self.connection.close()
        if fate == "lost":
            return self.send_error(500)
        self.send_response_only(answer.status)
        for name, value in answer.getheaders():
            if name.lower() != "transfer-encoding":
                self.send_header(name, value)
        self.end_headers()
        self.wfile.write(content)

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = relay

    def log_message(self, *_):
        pass


@pytest.fixture
def relay(minio):
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Relay) as server:
        server.behind, server.fate = minio["AWS_ENDPOINT_URL"].removeprefix("http://"), lambda *_: None
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def remote(project, minio, relay):
    """A project whose lake is on MinIO, behind the relay."""
    options = {name.removeprefix("AWS_").lower(): value for name, value in minio.items()}
    options["endpoint_url"] = f"http://127.0.0.1:{relay.server_port}"
    project.options = {"lake": f"s3://lake/{uuid.uuid4().hex}", "storage_options": options}
    project.define(keys=["id"])
    return project


def steady_totals(tmp_path_factory, days):
    project = Project(tmp_path_factory.mktemp("steady"))
    project.define(keys=["id"])
    for day in range(1, days + 1):
        deliver(project, day)
        project.run()
    return totals(project)


def test_another_reader_sees_a_table_that_was_sent_in_parts(remote, minio):
    texts = [random.Random(n).randbytes(500).hex() for n in range(40_000)]
    remote.staged("all.csv").write_text("id,text\n" + "".join(f"{n},{text}\n" for n, text in enumerate(texts)))
    remote.run()
    table = DeltaTable(f"{remote.options['lake']}/bronze/e", storage_options=minio | {"AWS_ALLOW_HTTP": "true"})
    assert table.to_pyarrow_table().sort_by("id")["text"].to_pylist() == texts
    assert "verified" in remote.command("maintain", "--verify").stdout


def test_refused_requests_and_lost_answers_change_nothing(remote, relay, tmp_path_factory):
    chance = random.Random(1)
    relay.fate = lambda method, _: chance.choice(["refused", "lost", "reset", *[None] * (6 if method == "PUT" else 30)])
    for day in range(1, 4):
        deliver(remote, day)
        assert remote.run("--at", f"2026-01-0{day}")["read"] == 200
    assert totals(remote) == steady_totals(tmp_path_factory, 3)


def test_an_outage_in_the_middle_of_a_commit_is_reported_and_made_up_for(remote, relay, tmp_path_factory):
    deliver(remote, 1)
    relay.fate = lambda method, path: "refused" if method == "PUT" and "silver/e/_delta_log" in path else None
    error = remote.command("run", "--at", "2026-01-01", code=1).stderr
    assert "silver/e" in error and "503" in error
    assert remote.options["storage_options"]["secret_access_key"] not in error
    relay.fate = lambda *_: None
    remote.run("--at", "2026-01-01")
    assert totals(remote) == steady_totals(tmp_path_factory, 1)


def test_a_run_that_stalls_on_another_machine_is_taken_over_and_does_no_harm(remote, relay, tmp_path_factory):
    deliver(remote, 1)
    has_stalled = threading.Event()

    def stall(method, path):
        if method == "PUT" and "/batches/" in path and not has_stalled.is_set():
            stalled.send_signal(signal.SIGSTOP)
            has_stalled.set()
            return "refused"

    relay.fate = stall
    # With a temporary folder of its own, it is as good as on another machine.
    stalled = start(remote, "run", "--at", "2026-01-01", TMPDIR=str(tmp_path_factory.mktemp("elsewhere")))
    assert has_stalled.wait(30)
    assert "waiting" in remote.command("run", "--at", "2026-01-01").stderr
    stalled.send_signal(signal.SIGCONT)
    assert stalled.wait() == 1, stalled.stderr.read()
    deliver(remote, 2)
    remote.run()
    assert totals(remote) == steady_totals(tmp_path_factory, 2)
    assert "verified" in remote.command("maintain", "--verify").stdout
