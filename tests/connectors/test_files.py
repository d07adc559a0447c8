"""Which files are read from a store, and which are deleted."""

import asyncio
import itertools
import json
import os
import subprocess
import threading

import asyncssh
import pyarrow.parquet as pq
import pytest

from bench.servers import PASSWORD
from tests.connectors.conftest import STORES, column, failure, on, raw_names
from tests.durability.conftest import start


def put(system, *names):
    for number, name in enumerate(names, 1):
        system.put(f"in/{name}", f"id,origin\n{number},{name}\n")


@on(*STORES)
def test_names_partitions_and_a_ready_file(project, system):
    put(system, "a.csv", "b & ü#%.csv", "c.txt", ".d.csv", "e.csv.part", "x=1/f.csv", "x=2/y/g.csv", ".hidden/h.csv")
    system.define({"file_name": "*.CSV", "find_partitions": True, "ready_file": "go"})
    assert project.run()["reason"] == "waiting for go"
    system.put("in/go", "now")
    project.run()
    assert column(project, "origin") == ["a.csv", "b & ü#%.csv", "x=1/f.csv", "x=2/y/g.csv"]

    system.define({"file_name": ".csv", "batch": "together"})
    is_recursive = system.source["type"] in ("sharepoint", "google_drive")
    assert project.run()["read"] == (4 if is_recursive else 2)
    system.define({"path": "in/a.csv"})
    assert project.run()["read"] == 1
    assert "path: in" in project.command("discover", "in").stdout


@on(*STORES)
def test_hive_tokens_and_windows(project, system):
    put(
        system,
        "year=2026/month=8/day=13/a.csv",
        "year=2026/month=8/day=14/a.csv",
        *(f"s_2026081{day}.csv" for day in range(1, 5)),
    )
    system.define({"path": "in/[__SCHEDULEDTIME_AS_HIVE__]"}, silver_type="append")
    assert project.run("--at", "2026-08-12")["status"] == "nothing_new"
    project.run("--at", "2026-08-13")
    window = {"start": "[__SCHEDULEDTIME_MINUS_1_DAYS__]", "end": "[__SCHEDULEDTIME__]"}
    system.define({"file_name": "s_", "window": window | {"from": "name"}})
    project.run("--at", "2026-08-13T02:00")
    assert column(project) == [1, 4, 5]

    system.define({"file_name": "s_", "window": window | {"format": "[YYYY]-[MM]-[DD]"}})
    assert "no file has a time like [YYYY]-[MM]-[DD]" in failure(project, code=2)
    system.define({"file_name": "s_", "window": window})
    assert "is in the window" in project.run("--at", "2020-01-01")["reason"]
    project.run()
    assert column(project) == [1, 3, 4, 5, 6]


@on(*STORES)
def test_files_are_known_by_identity_and_not_by_time(project, system):
    """Known failure: a second file of the same second is skipped."""
    system.define(silver_type="append")
    for name, text in [("b", "1\n"), ("a", "2\n"), ("a", "2\n"), ("b", "1\n3\n"), ("a", "4\n")]:
        system.put(f"in/{name}.csv", f"id\n{text}")
        project.run()
    assert column(project) == [1, 2, 3, 4]


@on(*STORES)
def test_only_files_that_were_loaded_are_deleted(project, system):
    put(system, "1.csv", "2.csv", "3.csv", "notes.pdf")
    system.put("in/2.csv", "id,origin\nx,y\n")
    system.define({"delete": True}, keys=["id"], silver_type="upsert")
    failure(project, "--dry-run")
    assert len(system.names()) == 4
    assert "2.csv, line 2, column id" in failure(project)
    assert (system.names(), column(project)) == (["in/2.csv", "in/notes.pdf"], [1, 3])

    system.put("in/photo.png", "picture")
    system.define({"delete": True, "file_name": "png", "output_format": "binary"}, keys=["id"], silver_type="upsert")
    project.run()
    assert system.names() == ["in/2.csv", "in/notes.pdf"]
    assert [path.read_text() for path in project.root.glob("lake/raw/**/photo.png")] == ["picture"]


@on("local", "s3")
def test_a_kill_between_deletes_makes_no_snapshot_of_what_is_left(project, system):
    system.define({"delete": True}, keys=["id"])
    for point in itertools.count(1):
        for part in range(3):
            system.put(f"in/{part}.csv", f"id,round\n{part},{point}\n")
        killed = start(project, "run", HEADWATER_FAIL=f"kill:{point}")
        killed.communicate()
        project.run()
        assert (system.names(), column(project, "round")) == ([], [point] * 3)
        assert len(project.rows("bronze/e")) == 3 * point
        if killed.returncode == 0:
            break
    assert point > 10


@on("sharepoint", "google_drive")
def test_a_file_that_is_replaced_during_the_run_is_not_deleted(project, system):
    put(system, "a.csv")
    answer = system.answer

    def replacing(asked):
        found = answer(asked)
        if asked.path.endswith("/content") or "alt" in asked.query:
            system.put("in/a.csv", "id,origin\n2,later\n")
            system.answer = answer
        return found

    system.answer = replacing
    system.define({"delete": True}, silver_type="append")
    project.run()
    assert (system.names(), column(project)) == (["in/a.csv"], [1])
    project.run()
    assert (system.names(), column(project)) == ([], [1, 2])


@on("sftp")
def test_the_host_key_is_verified(project, system, openssh):
    port, keys = openssh
    put(system, "a.csv")
    config, known = system.source["config"], project.root / "known_hosts"
    del config["host_key"]
    system.define({"known_hosts": "known_hosts"})
    said = failure(project)
    fingerprint = subprocess.check_output(["ssh-keygen", "-lf", keys / "ed25519.pub"], text=True).split()[1]
    assert "host key is not known" in said and fingerprint in said
    known.write_text(f"[127.0.0.1]:{port} {(keys / 'user.pub').read_text()}")
    assert "is not the expected one" in failure(project)

    known.write_text(f"[127.0.0.1]:{port} {(keys / 'rsa.pub').read_text()}")
    subprocess.run(["ssh-keygen", "-Hf", known], check=True, capture_output=True)
    assert project.run()["read"] == 1
    system.define({"host_key": fingerprint, "private_key": (keys / "locked").read_text(), "passphrase": PASSWORD})
    assert project.run()["read"] == 1


def test_sftp_with_a_password(project):
    """OpenSSH checks passwords against the system's accounts, so this server is AsyncSSH."""

    class Server(asyncssh.SSHServer):
        def password_auth_supported(self):
            return True

        def validate_password(self, user, password):
            return (user, password) == ("partner", f"p@ss/{PASSWORD}")

    async def listen():
        root = lambda channel: asyncssh.SFTPServer(channel, chroot=os.fsencode(project.staged("")))
        return await asyncssh.listen("127.0.0.1", 0, server_factory=Server, server_host_keys=[key], sftp_factory=root)

    key, loop = asyncssh.generate_private_key("ecdsa-sha2-nistp256"), asyncio.new_event_loop()
    server = loop.run_until_complete(listen())
    threading.Thread(target=loop.run_forever, daemon=True).start()
    project.staged("a.csv").write_text("id\n1\n")
    login = {"host": "127.0.0.1", "port": server.get_port(), "username": "partner", "host_key": key.get_fingerprint()}
    project.source = {"type": "sftp", "config": login}
    project.define(config={"password": "wrong"})
    assert "did not let partner in" in failure(project)
    project.define(config={"password": f"p@ss/{PASSWORD}"})
    assert project.run()["read"] == 1
    loop.call_soon_threadsafe(server.close)


@on("manual")
def test_uploads_load_in_order_and_a_correction_replaces_a_rejected_one(project, system):
    system.define(keys=["id"])
    assert project.run()["reason"] == "nothing has been uploaded"
    system.deliver([{"id": 1, "n": 1}])
    system.deliver([{"id": 1, "n": 2}])
    assert (project.run()["batches"], column(project, "n")) == (2, [2])
    system.deliver([{"id": 1, "n": "x"}])
    assert all("data.csv, line 2, column n" in failure(project) for _ in range(2))
    system.deliver([{"id": 1, "n": 3}])
    assert (project.run()["batches"], column(project, "n")) == (1, [3])
    system.deliver([{"id": 1, "n": 4}])
    assert json.loads(project.command("upload", "e", "--discard", "--json").stdout)["discarded"] == ["data.csv"]
    assert project.run()["status"] == "nothing_new"
    assert raw_names(project) == ["data.csv"] * 4
    assert "names no known format" in project.command("upload", "e", "headwater.yaml", code=2).stderr


@on("s3", "azure", "sftp")
@pytest.mark.parametrize("extension", ["csv", "parquet"])
def test_pipelines_read_and_write_by_url(project, system, extension):
    def run(source, sink, code=0, **keys):
        ends = [{"type": "file", "path": path} for path in (source, sink)]
        ends = [
            end | {"path": system.url + end["path"], "storage_options": system.options}
            if end["path"][0] == "/"
            else end
            for end in ends
        ]
        (project.root / "p.yml").write_text(json.dumps({"name": "p", "source": ends[0], "sink": ends[1] | keys}))
        return project.command("run", "p.yml", code=code).stderr

    def read(path):
        run(path, "out.parquet")
        return sorted(pq.read_table(project.root / "out.parquet")["id"].to_pylist())

    put(system, "a.csv", "b.csv", "c.json")
    for mode, expected in [("overwrite", [1, 2]), ("append", [1, 1, 2, 2]), ("overwrite", [1, 2])]:
        run("/in/*.csv", f"/out/one.{extension}", mode=mode)
        run("/in/*.csv", "/out/parts", mode=mode, format=extension, partition_by=["origin"])
        assert read(f"/out/one.{extension}") == read("/out/parts") == expected
    assert system.names()[3:] == [
        f"out/one.{extension}",
        *(f"out/parts/origin={name}.csv/part-0.{extension}" for name in "ab"),
    ]
    assert "partitioned in another way" in run("/in/*.csv", "/out/parts", code=1, format=extension, partition_by=["id"])
    assert f"no file matches {system.url}/none/*.csv" in run("/none/*.csv", "out.csv", code=1)
    if system.source["type"] != "sftp":
        for mode in ("overwrite", "append"):
            run("/in/*.csv", "/delta", format="delta", mode=mode)
        run("/in/a.csv", "/new", format="delta")
        run("/in/*.csv", "/new", format="delta", mode="upsert", upsert_keys=["id"])
        assert (read("/delta"), read("/new")) == ([1, 1, 2, 2], [1, 2])


@on("local", "s3")
def test_after_a_delete_a_name_is_free_and_the_marker_is_spent(project, system):
    system.define({"delete": True, "ready_file": "go"}, silver_type="append")
    for text in ["1\n", "1\n2\n"]:
        system.put("in/a.csv", f"id\n{text}")
        assert project.run()["reason"] == "waiting for go"
        system.put("in/go", "now")
        project.run()
    assert (column(project), system.names()) == ([1, 1, 2], [])


def test_the_lake_and_broken_links_are_not_files_of_a_source_around_them(project):
    (project.root / "a.csv").write_text("id\n1\n")
    for path in [".", str(project.root), "."]:
        project.source = {"type": "local", "config": {"path": path}}
        project.define(config={"file_name": "a.csv", "find_partitions": True}, silver_type="append")
        project.run()
    (project.root / "latest").symlink_to("gone")
    project.define(config={"file_name": "a.csv"}, silver_type="append")
    project.run()
    assert column(project) == [1]


def test_each_upload_is_a_delivery_and_one_that_waits_stops_an_erasure(project):
    project.source = {"type": "manual"}
    project.define(keys=["id"], silver_type="upsert")
    for name in "aba":
        (project.root / f"{name}.csv").write_text(f"id,v\n1,{name}\n")
        project.command("upload", "e", f"{name}.csv")
        project.run()
    assert column(project, "v") == ["a"]
    project.command("upload", "e", "b.csv")
    assert "b.csv is waiting" in project.command("maintain", "--forget", "e", "id=1", code=1).stderr
