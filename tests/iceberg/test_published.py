"""`target_format`, read back with pyiceberg."""

import itertools
import json
import shutil

import pytest
from pyiceberg.table import StaticTable

DELIVERIES = [
    "id,n,name,day\n1,1,Ada,2024-01-02\n2,2,Bo,\n3,3,Cy,2024-03-04\n",
    "id,n,name,day\n1,1,Ada,2024-01-02\n2,5,Bo,\n4,4,Di,\n",
    "id,n,name,day,Paid\n1,1.5,Ada,2024-01-02T03:04:05Z,true\n2,5,Bo,,\n4,4,Di,,false\n",
    "id,n,name,day,Paid\n1,1.5,Ada,2024-01-02T03:04:05Z,true\n2,5,Bo,,\n4,4,Di,,false\n5,,,,\n",
]


def ordered(rows):
    return sorted(rows, key=str)


def in_folder(project, name="e"):
    return StaticTable.from_metadata(str(project.root / "lake/published" / name))


@pytest.fixture(params=["folder", "rest"])
def published(request, project, catalog):
    """Opens a published table."""
    project.options = {"iceberg_catalog": catalog.settings} if request.param == "rest" else {}
    project.define(keys=["id"], target_format="iceberg")
    return lambda name="e": catalog.tables.load_table(("test", name)) if project.options else in_folder(project, name)


def deliver(project, *texts):
    for text in texts:
        project.staged("a.csv").write_text(text)
        project.run()


def versions(project, table, name="e"):
    """Those that are published. Each has silver's rows, and the current one is silver's latest."""
    found = []
    for snapshot in table.snapshots():
        found.append(int(snapshot.summary["headwater.silver-version"]))
        silver = project.table(f"silver/{name}", version=found[-1]).to_pyarrow_table().to_pylist()
        assert table.scan(snapshot_id=snapshot.snapshot_id).to_arrow().sort_by("id").to_pylist() == sorted(
            silver, key=lambda row: row["id"]
        )
    assert table.scan().to_arrow().sort_by("id").to_pylist() == sorted(
        project.rows(f"silver/{name}"), key=lambda row: row["id"]
    )
    return found


def test_every_version_has_the_rows_of_silver(project, published):
    deliver(project, *DELIVERIES, DELIVERIES[-1])
    assert versions(project, published()) == [0, 1, 2, 3]
    project.command("restore", "e", "--to", "2")
    assert versions(project, published()) == [0, 1, 2, 3, 4]
    project.command("maintain", "--retention", "0 days")
    assert set(versions(project, published())) == {project.table().version()}
    project.define(keys=["id"], target_format="iceberg", exclude=["name"])
    project.command("rebuild", "e")
    assert versions(project, published()) == [project.table().version()]
    assert "name" not in published().schema().column_names


def test_child_tables_are_published_and_a_changed_setting_clears_up(project, published, catalog):
    project.staged("a.json").write_text('{"id": 1, "items": [{"sku": "a"}]}')
    project.define(keys=["id"], target_format="iceberg", normalization="lists")
    project.run("--dry-run")
    assert not (project.root / "lake/published").exists()
    project.run()
    assert versions(project, published("e__items"), "e__items") == [0]
    project.define(keys=["id"], normalization="lists")
    project.run()
    assert list((project.root / "lake/published").iterdir()) == []
    assert not catalog.tables.table_exists(("test", "e"))


def test_a_table_of_someone_elses_is_left_alone(project, catalog):
    deliver(project, DELIVERIES[0])
    catalog.tables.create_namespace("test")
    catalog.tables.create_table("test.e", project.table().to_pyarrow_table().schema)
    project.options = {"iceberg_catalog": catalog.settings}
    project.define(keys=["id"], target_format="iceberg")
    assert "did not publish" in project.command("run", code=2).stderr
    project.define(keys=["id"])
    project.run()
    assert catalog.tables.load_table("test.e").snapshots() == []


def json_rows(project):
    return [json.loads(line) for line in (project.root / "lake/published/e/e.json").read_text().splitlines()]


@pytest.mark.parametrize("form", ["iceberg", "json"])
def test_a_forgotten_key_is_gone(project, form):
    project.define(keys=["id"], target_format=form)
    deliver(project, *DELIVERIES[:2])
    project.command("maintain", "--forget", "e", "id=2")
    rows = json_rows(project) if form == "json" else versions(project, in_folder(project)) and project.rows()
    assert sorted(row["name"] for row in rows) == ["Ada", "Di"]


@pytest.mark.parametrize("form", ["iceberg", "json"])
def test_the_same_slot_again_catches_up_after_a_kill_at_any_point(project, form, monkeypatch):
    project.define(keys=["id"], target_format=form)
    project.staged("a.csv").write_text("id,n\n1,1\n2,2\n")
    project.run("--at", "2026-01-01")
    project.staged("a.csv").write_text("id,n\n1,5\n3,3\n")
    shutil.copytree(project.root / "lake", project.root / "before")

    def rows():
        return ordered(json_rows(project) if form == "json" else in_folder(project).scan().to_arrow().to_pylist())

    old, new, was_behind = rows(), [{"id": 1, "n": 5}, {"id": 3, "n": 3}], False
    for point in itertools.count(1):
        shutil.rmtree(project.root / "lake")
        shutil.copytree(project.root / "before", project.root / "lake")
        monkeypatch.setenv("HEADWATER_FAIL", f"kill:{point}")
        if project.command("run", "--at", "2026-01-02", code=None).returncode == 0:
            break
        monkeypatch.delenv("HEADWATER_FAIL")
        assert rows() in (old, new)
        was_behind |= rows() == old and project.table().version() == 1
        project.run("--at", "2026-01-02")
        assert rows() == new
    assert was_behind


def test_a_copied_lake_leaves_the_original_alone(project):
    project.define(keys=["id"], target_format="iceberg")
    deliver(project, *DELIVERIES[:2])
    shutil.copytree(project.root / "lake", project.root / "copy")
    project.options = {"lake": "copy"}
    project.define(keys=["id"], target_format="iceberg")
    project.run()
    assert versions(project, in_folder(project)) == [0, 1]
    copy = StaticTable.from_metadata(str(project.root / "copy/published/e"))
    assert all("/copy/silver/" in task.file.file_path for task in copy.scan().plan_files())


def test_in_s3(project, minio, monkeypatch):
    for name, value in minio.items():
        monkeypatch.setenv(name, value)
    project.options = {"lake": "s3://lake/published-test"}
    project.define(keys=["id"], target_format="iceberg")
    deliver(project, *DELIVERIES[:2])
    names = {
        "endpoint": "ENDPOINT_URL",
        "access-key-id": "ACCESS_KEY_ID",
        "secret-access-key": "SECRET_ACCESS_KEY",
        "region": "REGION",
    }
    table = StaticTable.from_metadata(
        "s3://lake/published-test/published/e", {f"s3.{key}": minio[f"AWS_{name}"] for key, name in names.items()}
    )
    assert table.scan().to_arrow().sort_by("id")["n"].to_pylist() == [1, 5, 4]
