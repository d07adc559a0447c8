"""AutomateDV's own scenarios (Datavault-UK/automate-dv, Apache-2.0), with each load as a delivery and a run.

Its hashes are written as md5('a||b'), from which the business keys are read.
"""

import json
import re
from collections import defaultdict
from datetime import UTC, datetime

import pytest

from tests.conftest import REPOSITORY

FOLDER = REPOSITORY.parent / "shared/data/automate-dv"

# `hashing.json` is about the length of AutomateDV's hashes, and `pit_*.json` about tables that Headwater does not
# need, since core's history answers the same question.
FILES = ["hubs", "hubs_comp_pk", "links", "sats", "sats_cycles", "sats_incremental", "sats_idempotent_incremental"]
FILES += ["eff_sats", "full_cycles"]
NOT_APPLICABLE = {
    "CYC-02": "null keys are replaced by -1 and -2; Headwater leaves such rows out and counts them",
    "CYC-03": "as CYC-02, with other replacements",
    "EFF-08": "the vault starts with a link that was closed with no successor, which no delivery of that source makes",
    "SAT-ID-IM-10": "a key has two versions at one instant; base keeps both, but core's intervals cannot overlap",
    "EFF-09": "a null foreign key leaves the old link open; in Headwater the source's latest row ends it",
}
BOOKKEEPING = re.compile(r".*(_PK|_FK|_HK|HASHDIFF|EFFECTIVE_FROM|LOAD_DATE|SOURCE|START_DATE|END_DATE)")


def scenarios():
    found = [each for name in FILES if FOLDER.is_dir() for each in json.loads((FOLDER / f"{name}.json").read_text())]
    named = {each["scenario"][1:].split("]")[0]: each["steps"] for each in found}
    assert not named or NOT_APPLICABLE.keys() <= named.keys()
    return [pytest.param(steps, id=name) for name, steps in named.items() if name not in NOT_APPLICABLE]


def rows_of(step):
    def value(cell):
        hashed = re.fullmatch(r"\w+\('(.*)'\)", cell)
        return None if cell in ("<null>", "") else hashed[1] if hashed else cell

    rows = [dict(zip(step["columns"], map(value, row), strict=True)) for row in step["rows"]]
    for row in rows:
        for column in [name for name in row if name.endswith(("_PK", "_FK")) and "||" not in (row[name] or "")]:
            row.setdefault(f"{column[:-3]}_ID", row[column])
        row["AT"] = row["LOAD_DATE"]
    return rows


def instant(text):
    return datetime.fromisoformat(text).replace(tzinfo=UTC)


def model_for(step):
    """The key, the other attributes, and the attribute that is a relationship, of a table that is expected."""
    table, columns = step["step"].split()[2], step["columns"]
    keys = [f"{name[:-3]}_ID" for name in columns if re.fullmatch("[A-Z]+_[PF]K", name)]
    payload = [name for name in columns if not BOOKKEEPING.fullmatch(name) and name not in keys]
    if table.startswith("HUB"):
        return keys + [name for name in payload if name.endswith("_CK") and "AC" not in table], [], None
    if table.startswith("LINK"):
        return keys[:1], keys[1:], keys[1]
    return (keys[1:], keys[:1], keys[0]) if table.startswith("EFF") else (keys, payload, None)


def collapsed(rows, key, values):
    """Each key's versions, less those that repeat the one before."""
    versions, last = set(), {}
    for row in sorted(rows, key=lambda row: instant(row["AT"])):
        own, held = tuple(row[name] for name in key), tuple(row[name] for name in values)
        if last.get(own) != held:
            versions.add((*own, *held, instant(row["AT"])))
        last[own] = held
    return versions


@pytest.mark.parametrize("steps", scenarios())
def test_base_and_core_hold_what_the_vault_does(warehouse, steps):
    deliveries = []
    for step in steps:
        if step.get("rows") and re.search("RAW_STAGE|already populated", step["step"]):
            entity = step["step"].split()[2].lower()
            # A row that closes a link only follows from the one that opens the next.
            deliveries.append((entity, [row for row in rows_of(step) if row.get("END_DATE", "9999") >= "9999"]))
    columns = defaultdict(set, {entity: set(rows[0]) for entity, rows in deliveries})
    expected = [step for step in steps if "should contain" in step["step"]]
    models = []
    for number, step in enumerate(expected):
        key, values, link = model_for(step)
        attributes = {name: name for name in key + values}
        sources = [entity for entity in columns if attributes.keys() <= columns[entity]]
        # The hash of a composite hub is of its first part alone, and is what must not be null.
        condition = f"{key[0]} is not null and " * key[-1].endswith("_CK")
        # What a table held already and what is loaded into it are one source's history.
        mappings = [
            {
                "entity": "all",
                "where": f"{condition}origin in {(*sources, '')}",
                "valid_from": "AT",
                "attributes": attributes,
            }
        ]
        model = {"name": f"m{number}", "business_key": key, "attributes": dict.fromkeys(attributes, "string")}
        if len(sources) > 1 and step["step"].split()[2].startswith(("HUB", "LINK")):
            mappings = [
                mappings[0] | {"name": entity, "where": f"{condition}origin = '{entity}'"} for entity in sources
            ]
        models.append(model | {"mappings": mappings})
        if link:
            models[-1]["relationships"] = {"other": {"model": f"t{number}", "attributes": [link]}}
            targets = [mapping | {"attributes": {link: link}} for mapping in mappings]
            models.append(
                {"name": f"t{number}", "business_key": [link], "attributes": {link: "string"}, "mappings": targets}
            )
    warehouse.declare({"all": {"silver_type": "append", "default_datatype": "string"}}, models)
    blank = dict.fromkeys(sorted(set().union(*columns.values())))
    for number, (entity, rows) in enumerate(deliveries):
        warehouse.deliver("all", f"{number:02}.csv", [blank | row | {"origin": entity} for row in rows])
        warehouse.build()

    assert expected
    for number, step in enumerate(expected):
        (key, values, link), rows, table = model_for(step), rows_of(step), step["step"].split()[2]
        keys = {row[f"m{number}_key"]: tuple(row[name] for name in key) for row in warehouse.rows(f"base/m{number}")}
        if table.startswith("HUB"):
            assert sorted(keys.values()) == sorted({tuple(row[name] for name in key) for row in rows})
        if link:
            targets = {row[f"t{number}_key"]: row[link] for row in warehouse.rows(f"base/t{number}")}
            links = [
                (*keys[row[f"m{number}_key"]], targets[row["other_key"]])
                for row in warehouse.rows(f"base/m{number}__other_link")
            ]
            assert sorted(links) == sorted({(row[key[0]], row[link]) for row in rows})
        if table.startswith(("SAT", "EFF")):
            history = [
                tuple(row[name] for name in (*key, *values, "__valid_from"))
                for row in warehouse.rows(f"core/m{number}_history")
            ]
            assert len(history) == len(set(history))
            assert set(history) == collapsed(
                [row for row in rows if row.get("END_DATE", "9999") >= "9999"], key, values
            )
