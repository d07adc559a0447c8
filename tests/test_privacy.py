"""A masked value is nowhere in clear, and a standard age tool opens the archive."""

import gzip
import subprocess

import pyarrow.parquet as pq

MARKER = "qz7marker9xk"


def places_with_marker(project):
    found = ["the output"] if MARKER in project.output else []
    for path in (project.root / "lake").rglob("*"):
        if path.is_file():
            decoded = str(pq.read_table(path).to_pylist()) if path.suffix == ".parquet" else ""
            if MARKER.encode() in path.read_bytes() or MARKER in decoded:
                found.append(path)
    return found


def decrypt(project, data):
    key = next(line for line in (project.root / ".env").read_text().splitlines() if line.startswith("HEADWATER_KEY="))
    identity = project.root / "identity.txt"
    identity.write_text(key.split("=")[1])
    return subprocess.run(["age", "--decrypt", "-i", identity], input=data, capture_output=True, check=True).stdout


def test_a_marker_in_a_masked_field_is_nowhere_in_clear(project):
    fields = {"email": {"mask": "hash"}, "pin": {"mask": "redact", "type": "integer"}, "n": {"type": "integer"}}
    rows = {
        "good": f"{MARKER}1,1,1",
        "bad elsewhere": f"{MARKER}2,1,x",
        "bad in the masked field": f"a,{MARKER},1",
        "too many fields": f"{MARKER}3,1,1,1",
        "stray quote": f'"{MARKER}"4,1,1',
    }
    repeated_key, no_header, renamed = (
        f"{MARKER},1,1\n{MARKER},1,2",
        f"{MARKER},1,1\nb,1,1",
        f"mail,pin,n\n{MARKER},1,1",
    )
    project.define(keys=["email"], fields=fields)
    failing = [*list(rows.values())[1:], repeated_key]
    for text in [*(f"email,pin,n\n{row}" for row in failing), no_header, renamed]:
        project.staged("a.csv").write_text(text)
        project.command("run", code=1)
        project.command("run", "--json", "--dry-run", code=1)

    project.define(keys=["email"], fields=fields, on_bad_row="quarantine")
    project.staged("a.csv").write_text("\n".join(["email,pin,n", *rows.values()]))
    assert project.run()["rejected"] == 4
    for command in (["rebuild", "e"], ["status"], ["history", "e", "--json"], ["sql", "select * from quarantine.e"]):
        project.command(*command)
    assert places_with_marker(project) == []

    sealed = [row["encrypted_record"] for row in project.rows("quarantine/e") if row["encrypted_record"]]
    assert [decrypt(project, record).decode() for record in sealed] == [rows["too many fields"], rows["stray quote"]]


def test_purge_clears_values_that_were_loaded_before_the_mask(project):
    project.define(keys=["id"], on_bad_row="quarantine", fields={"id": {"type": "integer"}})
    for text, code in [(f"1,{MARKER}\nx,{MARKER}", 0), (f"1,{MARKER}2", 0), (f"1,a\n1,{MARKER}", 1)]:
        project.staged("a.csv").write_text(f"id,email\n{text}")
        project.command("run", code=code)
    project.command("rebuild", "e")
    assert len(places_with_marker(project)) > 5

    project.define(keys=["id"], on_bad_row="quarantine", fields={"id": {"type": "integer"}, "email": {"mask": "hash"}})
    project.command("rebuild", "e", "--purge")
    assert places_with_marker(project) == []
    assert project.table().version() == 1


def test_age_and_gzip_give_back_the_delivered_bytes(project):
    project.define(archive={"compression": "gzip-1"}, fields={"v": {"sensitive": True}})
    delivered = b"v\r\n" + b"some text\r\n" * 20_000
    project.staged("a.csv").write_bytes(delivered)
    project.run()
    (copy,) = (project.root / "lake/raw").rglob("a.csv.gz.age")
    assert gzip.decompress(decrypt(project, copy.read_bytes())) == delivered
