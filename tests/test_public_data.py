"""Public data sets, against what Python's own parsers make of them."""

import csv
import json
import re
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from xml.etree import ElementTree

import openpyxl
import pytest

from tests.conftest import Project


@pytest.fixture
def fresh(tmp_path_factory):
    return lambda: Project(tmp_path_factory.mktemp("project"))


def same(loaded, text):
    """Whether a loaded value is exactly what the text says."""
    match loaded:
        case None:
            return not (text or "").strip()
        case bool():
            return str(loaded).lower() == text
        case float() | Decimal():
            return Decimal(str(loaded)) == Decimal(text)
        case _:
            return str(loaded) == text.strip()


def assert_same_rows(loaded, expected):
    assert len(loaded) == len(expected)
    for row, texts in zip(loaded, expected, strict=True):
        assert set(texts) <= set(row)
        assert all(same(value, texts.get(name)) for name, value in row.items()), (row, texts)


def read_csv(path):
    with path.open(newline="", encoding="utf-8") as file:
        return [{name.replace(" ", "_"): text for name, text in row.items()} for row in csv.DictReader(file)]


def test_sp500_snapshots_give_the_published_counts(project, shared):
    folder = shared / "data/snapshots-sp500"
    expected = re.findall(
        r"^(\d\d_\S+\.csv),\w+,(\d+),0,0,(\d+),(\d+),(\d+)$", (folder / "SOURCE.txt").read_text(), re.MULTILINE
    )
    assert len(expected) == 20
    project.define(keys=["Symbol"])
    for name, *counts in expected:
        project.staged("constituents.csv").write_bytes((folder / name).read_bytes())
        report = project.run()
        assert [str(report[count]) for count in ("read", "inserted", "updated", "deleted")] == counts, name
        by_symbol = [sorted(rows, key=lambda row: row["Symbol"]) for rows in (project.rows(), read_csv(folder / name))]
        assert_same_rows(*by_symbol)


def test_csv_spectrum(fresh, shared):
    paths = sorted((shared / "data/csv-spectrum/csvs").iterdir())
    assert len(paths) == 11
    for path in paths:
        expected = json.loads((path.parent.parent / "json" / f"{path.stem}.json").read_text())
        assert fresh().load(path, default_datatype="string") == expected, path.name
        assert_same_rows(fresh().load(path), expected)


def test_jaffle_shop_and_currency_codes(fresh, shared):
    for path in [*(shared / "data/jaffle-shop").glob("*.csv"), shared / "data/xml/codes-all.csv"]:
        assert_same_rows(fresh().load(path), read_csv(path))


def test_json_test_suite(fresh, shared):
    paths = sorted((shared / "data/json-test-suite").glob("y_*.json"))
    wrapped = fresh()
    wrapped.define(silver_type="append")
    for number, path in enumerate(paths):
        wrapped.staged(f"{number}.json").write_bytes(b'{"n": %d, "v": [%s]}' % (number, path.read_bytes()))
        project = fresh()
        project.staged("a.json").write_bytes(path.read_bytes())
        done = project.command("run", code=None)
        document = json.loads(path.read_bytes())
        if isinstance(document, dict) and document:
            assert done.returncode == 0 and len(project.rows()) == 1, path.name
        else:
            assert done.returncode == 1 and re.search("no records|not a record", done.stderr), (path.name, done.stderr)

    # As a field of a record, every valid document loads and keeps its value.
    wrapped.run()
    exactly = {"parse_float": Decimal, "object_pairs_hook": list}
    loaded = {row["n"]: json.loads(row["v"], **exactly)[0] for row in wrapped.rows()}
    assert loaded == {number: json.loads(path.read_bytes(), **exactly) for number, path in enumerate(paths)}


def test_nested_catalogue(fresh, shared):
    path = shared / "data/nested-json/citm_catalog.json"
    catalogue = json.loads(path.read_bytes())
    project = fresh()
    rows = project.load(path, read={"records": "performances"}, keys=["id"], normalization="lists")
    assert rows == [{name: show[name] for name in rows[0]} for show in catalogue["performances"]]
    areas = [
        {"id": show["id"], "seatCategories__index": outer, "__index": inner, "areaId": area["areaId"]}
        for show in catalogue["performances"]
        for outer, category in enumerate(show["seatCategories"])
        for inner, area in enumerate(category["areas"])
    ]
    assert project.rows("silver/e__seatCategories__areas") == areas

    events = fresh().load(path, read={"records": "events"}, keys=["id"])
    expected = {key: (event["name"].strip(), event["topicIds"]) for key, event in catalogue["events"].items()}
    assert {row["__key"]: (row["name"], json.loads(row["topicIds"])) for row in events} == expected
    assert len(fresh().load(path)) == 1


def local_name(name):
    return name.rsplit("}", 1)[-1]


def leaves(element):
    """Every text and attribute under an element."""
    for node in element.iter():
        yield from (text.strip() for text in [node.text or "", *node.attrib.values()] if text.strip())


@pytest.mark.parametrize(
    ("name", "row_element"),
    [
        ("books-nested-array", "book"),
        ("cars-iso-8859-1", "ROW"),
        ("fias_house", "House"),
        ("rpm_filelists", "package"),
        ("rpm_primary", "package"),
        ("table_a1", "CcyNtry"),
        ("table_a2", "HstrcCcyNtry"),
    ],
)
def test_xml(project, shared, name, row_element):
    path = shared / f"data/xml/{name}.xml"
    root = ElementTree.fromstring(path.read_text(encoding="utf-8").lstrip("\ufeff"))
    elements = [element for element in root.iter() if local_name(element.tag) == row_element]
    rows = project.load(path, normalization="lists")
    assert len(rows) == len(elements)
    tables = [project.rows(f"silver/{table.name}") for table in (project.root / "lake/silver").iterdir()]
    for row, element in zip(rows, elements, strict=True):
        related = [other for table in tables for other in table if other["__row_id"] == row["__row_id"]]
        cells = [(column, value) for other in related for column, value in other.items() if value is not None]
        values = [value for column, value in cells if column != "__row_id" and not column.endswith("__index")]
        values = [str(value).lower() if isinstance(value, bool) else value for value in values]
        spelt = [Decimal(str(value)).normalize() if isinstance(value, float) else str(value) for value in values]
        numbers = {value for value in spelt if isinstance(value, Decimal)}
        for text in leaves(element):
            spelt.remove(text if text in spelt or not numbers else Decimal(text))
        assert spelt == []
        own = element.attrib | {local_name(child.tag): child.text for child in element}
        assert all(same(row[column], text) for column, text in own.items() if column in row and column != "version")


def cell_text(value):
    match value:
        case datetime() if value.time() == time():
            return str(value.date())
        case timedelta():
            minutes, seconds = divmod(int(value.total_seconds()), 60)
            return f"{minutes // 60}:{minutes % 60:02}:{seconds:02}"
        case float() if value.is_integer():
            return str(int(value))
        case _:
            return None if value is None else str(value)


def test_workbooks(fresh, shared):
    paths = sorted((shared / "data/xlsx").glob("*.xlsx"))
    assert len(paths) == 12
    for path in paths:
        sheet = openpyxl.load_workbook(path, data_only=True).worksheets[0]
        cells = [[cell_text(value) for value in row] for row in sheet.iter_rows(values_only=True) if any(row)]
        used = [column for column in range(len(cells[0])) if any(row[column] for row in cells)]
        expected = [{f"column_{column - used[0] + 1}": row[column] for column in used} for row in cells]
        loaded = fresh().load(path, read={"header": False, "sheet": sheet.title})
        for row, texts in zip(loaded, expected, strict=True):
            assert all(same(v, texts.get(n)) or cell_text(v) == texts[n].replace(" ", "T") for n, v in row.items()), (
                path
            )

    folder = shared / "data/xlsx"
    assert fresh().load(folder / "date_1904.xlsx", read={"header": False, "range": "A1:B2"}) == [
        {"column_1": date(2021, 1, 1), "column_2": 15},
        {"column_1": date(2021, 1, 2), "column_2": 16},
    ]
    assert fresh().load(folder / "header-row.xlsx") == [
        {"Columns": "put data here", "Column_A": 1, "Column_B": 2, "Column_C": 3}
    ]
    assert fresh().load(folder / "temperature-in-middle.xlsx")[0] == {"label": "celsius", "value": 22.2222}
