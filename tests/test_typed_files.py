"""Workbooks and Parquet files, as other libraries write them."""

import zipfile
from datetime import UTC, date, datetime, time
from decimal import Decimal

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from openpyxl.utils.datetime import CALENDAR_MAC_1904, CALENDAR_WINDOWS_1900


def workbook(project, rows, epoch=CALENDAR_WINDOWS_1900):
    book = openpyxl.Workbook()
    book.epoch = epoch
    book.active.title = "Data"
    for row in rows:
        book.active.append(row)
    book.create_sheet("Notes").append(["note"])
    book["Notes"].append(["second sheet"])
    book.save(project.staged("a.xlsx"))


@pytest.mark.parametrize("epoch", [CALENDAR_WINDOWS_1900, CALENDAR_MAC_1904])
def test_cells_keep_their_types_under_both_epochs(project, epoch):
    first = [1, "007", 0.1, True, date(2024, 2, 29), datetime(2024, 2, 29, 23, 59, 59), time(13, 45), date(2024, 1, 2)]
    second = [2, "12", 3, False, "2024-03-01", date(2024, 3, 1), None, "soon"]
    workbook(project, [["Report"], [], list("abcdefgh"), first, [], second], epoch)
    report = project.run()
    assert [list(row.values()) for row in project.rows()] == [
        [1, "007", 0.1, True, date(2024, 2, 29), datetime(2024, 2, 29, 23, 59, 59), "13:45:00", "2024-01-02"],
        [2, "12", 3.0, False, date(2024, 3, 1), datetime(2024, 3, 1), None, "soon"],
    ]
    assert any("not: Notes" in warning["message"] for warning in report["warnings"])


def test_sheet_and_range_choose_the_cells(project):
    workbook(project, [["x", "x", "x"], ["x", "id", "v"], ["x", 1, 2], ["x", "Total", 2]])
    project.define(read={"sheet": "data", "range": "B2:C3"})
    project.run()
    assert project.rows() == [{"id": 1, "v": 2}]
    project.define(read={"sheet": "Dat"})
    assert "did you mean `Data`?" in project.command("run", code=1).stderr


def test_the_sheet_with_the_table_is_found_and_two_tables_are_not_guessed_between(project):
    book = openpyxl.Workbook()
    book.active.append(["Read me first"])
    book.create_sheet("Blank")
    for name in ("North", "South"):
        book.create_sheet(name).append(["id", "region"])
        book[name].append([1, name])
        book.save(project.staged("a.xlsx"))
        refusal = project.command("run", code=int(name == "South")).stderr
        assert project.rows() == [{"id": 1, "region": "North"}]
    assert "several sheets hold a table: North, South" in refusal


def test_a_formula_needs_a_saved_result_which_may_be_empty(project):
    workbook(project, [["id", "total"], [1, "=A2*2"]])
    assert "line 2: the formula in column 2 of `Data` has no saved result" in project.command("run", code=1).stderr
    with zipfile.ZipFile(project.staged("a.xlsx")) as book:
        parts = {name: book.read(name) for name in book.namelist()}
    with zipfile.ZipFile(project.staged("a.xlsx"), "w") as book:
        for name, content in parts.items():
            book.writestr(name, content.replace(b'<c r="B2">', b'<c r="B2" t="str">'))
    project.run()
    assert project.rows() == [{"id": 1, "total": None}]


def test_an_error_cell_in_a_typed_column_is_a_named_bad_row(project):
    workbook(project, [["id", "v"], [1, 1.5], [2, "#DIV/0!"]])
    project.define(fields={"v": {"type": "double"}})
    assert "a.xlsx, line 3, column v: `#DIV/0!`" in project.command("run", code=1).stderr
    project.define(read={"null_values": ["#DIV/0!"]})
    project.run()
    assert [row["v"] for row in project.rows()] == [1.5, None]


def test_parquet_types_arrive_exactly(project):
    instant = datetime(2024, 1, 1, 12, 0, 0, 123000, UTC)
    cases = {
        "tiny": (pa.array([5], pa.int8()), 5),
        "unsigned": (pa.array([2**64 - 1], pa.uint64()), Decimal(2**64 - 1)),
        "single": (pa.array([0.5], pa.float32()), 0.5),
        "money": (pa.array([Decimal("0.01233")], pa.decimal128(12, 6)), Decimal("0.012330")),
        "vast": (pa.array([Decimal(10**45)], pa.decimal256(50, 0)), str(10**45)),
        "code": (pa.array([" 12 "]), "12"),
        "category": (pa.array(["2024-01-01"]).dictionary_encode(), "2024-01-01"),
        "raw": (pa.array([b" \xff"]), b" \xff"),
        "zoned": (pa.array([instant], pa.timestamp("ms", "Europe/Oslo")), instant),
        "micros": (pa.array([1000], pa.timestamp("ns")), datetime(1970, 1, 1, 0, 0, 0, 1)),
        "nanos": (pa.array([1], pa.timestamp("ns")), "1970-01-01T00:00:00.000000001"),
        "clock": (pa.array([time(13, 45)]), "13:45:00"),
        "nothing": (pa.array([None], pa.int32()), None),
    }
    columns = {name: array for name, (array, _) in cases.items()}
    expected = {name: value for name, (_, value) in cases.items()}
    pq.write_table(pa.table(columns | {"to": [{"city": "Oslo"}]}), project.staged("a.parquet"))
    project.run()
    assert project.rows() == [expected | {"to__city": "Oslo"}]

    # A list sends the file down the path for nested records, which must agree.
    pq.write_table(pa.table(columns | {"to": [{"city": "Oslo"}], "tags": [["a", None]]}), project.staged("a.parquet"))
    project.command("rebuild", "e")
    project.run()
    assert project.rows() == [expected | {"to__city": "Oslo", "tags": '["a",null]'}]


def test_parquet_lists_become_child_tables_and_types_widen(project):
    project.define(keys=["id"], normalization="lists", archive={"encrypt": True})
    for price, kind in [("1.5", pa.decimal128(5, 1)), ("1.25", pa.decimal128(9, 2))]:
        items = pa.array([[{"price": Decimal(price)}], None], pa.list_(pa.struct({"price": kind})))
        pq.write_table(pa.table({"id": [1, 2], "items": items}), project.staged("a.parquet"))
        project.run()
    project.command("rebuild", "e")
    assert project.rows("silver/e__items") == [{"id": 1, "__index": 0, "price": Decimal("1.25")}]


@pytest.mark.parametrize("name", ["a.parquet", "a.xlsx"])
def test_a_damaged_file_gets_a_clear_error(project, name):
    project.staged(name).write_bytes(b"PAR1 and nothing that follows")
    assert "cannot be read" in project.command("run", code=1).stderr
