"""The job as an engineer would script it: python peer.py TASK ENGINE INPUT LAKE KEYS SLOT MASKED

DuckDB, Polars, lxml or ConnectorX reads, and delta-rs writes. Each library is imported only where it is used,
since its start-up is part of the time.
"""

import shutil
import sys
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

Rows = Any  # A pyarrow table or a Polars frame; delta-rs takes either.


def with_duckdb(path: str, task: str, masked: str) -> dict[str, Rows]:
    import duckdb

    def columns(prefix: list[str], kind: Any) -> list[str]:
        if kind.id == "struct":
            return [column for name, inner in kind.children for column in columns([*prefix, name], inner)]
        value = ".".join(prefix)
        if kind.id == "varchar":
            value = f"sha256('key' || trim({value}))" if task == "mask" and value == masked else f"trim({value})"
        return [f"{value} as {'__'.join(prefix)}"]

    sql: Any = duckdb.sql  # Its result is None only for statements that give no rows.
    source = sql(f"from '{path}'")
    if task == "children":
        source.create("baskets")
        items = "select id, generate_subscripts(items, 1) - 1 as __index, unnest(items, recursive := true) from baskets"
        parents = sql("select * exclude (items) from baskets")
        return {"": parents.to_arrow_table(), "__items": sql(items).to_arrow_table()}
    flat = [column for name, kind in zip(source.columns, source.types, strict=True) for column in columns([name], kind)]
    return {"": source.select(", ".join(flat)).to_arrow_table()}


def parse_xml(path: str) -> Rows:
    import polars as pl
    from lxml import etree

    rows = []
    for _, order in etree.iterparse(path, tag="order"):
        rows.append([field.text for field in order])
        if len(rows) == 1:
            names = [field.tag for field in order]
        order.clear()
    texts = pl.DataFrame(rows, schema=names, orient="row")
    return pl.read_csv(texts.write_csv().encode(), try_parse_dates=True)


def with_polars(path: str, task: str) -> dict[str, Rows]:
    import polars as pl

    if "://" in path:
        return {"": pl.read_database_uri("select * from data", path, engine="connectorx")}
    match Path(path).suffix:
        case ".xml":
            frame = parse_xml(path).lazy()
        case ".xlsx":
            frame = pl.read_excel(path).lazy()
        case ".parquet":
            frame = pl.scan_parquet(path)
        case ".ndjson":
            frame = pl.scan_ndjson(path)
        case _:
            frame = pl.scan_csv(path, try_parse_dates=True)
    if task == "children":
        baskets = frame.collect(engine="streaming")
        items = baskets.select("id", pl.int_ranges(pl.col("items").list.len()).alias("__index"), "items")
        return {"": baskets.drop("items"), "__items": items.explode("__index", "items").unnest("items")}
    while objects := [name for name, kind in frame.collect_schema().items() if kind == pl.Struct]:
        frame = frame.unnest(objects, separator="__")
    return {"": frame.with_columns(pl.col(pl.String).str.strip_chars()).collect(engine="streaming")}


def with_constants(rows: Rows, constants: dict[str, Any]) -> Rows:
    if hasattr(rows, "with_columns"):
        import polars as pl

        return rows.with_columns(**{name: pl.lit(value) for name, value in constants.items()})
    import pyarrow as pa

    for name, value in constants.items():
        rows = rows.append_column(name, pa.repeat(value, len(rows)))
    return rows


def differences(rows: Rows, stored: Any, keys: list[str]) -> tuple[Any, Any]:
    """The new and changed rows, and the stored rows whose key has gone. Merging only these beats a plain MERGE."""
    import polars as pl

    new = pl.DataFrame(rows).lazy()
    content = pl.struct(new.collect_schema().names()).hash().alias("content")
    changed = new.with_columns(content).join(stored.select(content), on="content", how="anti").drop("content")
    return changed, stored.join(new.select(keys), on=keys, how="anti")


def change_silver(task: str, rows: Rows, silver: str, keys: list[str], slot: datetime) -> None:
    from deltalake import DeltaTable

    table = DeltaTable(silver)
    names = [field.name for field in table.schema().fields]
    copied = {name: f"new.{name}" for name in names}
    same_key = " and ".join(f"old.{key} = new.{key}" for key in keys)
    if task == "upsert":
        differs = " or ".join(f"(old.{name} is distinct from new.{name})" for name in names if name not in keys)
        merge = table.merge(rows, same_key, "new", "old").when_matched_update(copied, differs)
        merge.when_not_matched_insert(copied).execute()
        return

    import polars as pl

    stored = pl.scan_delta(silver)
    if task == "snapshot":
        changed, gone = differences(rows, stored, keys)
        source = pl.concat([changed.with_columns(gone=False), gone.with_columns(gone=True)]).collect(engine="streaming")
        merge = table.merge(source, same_key, "new", "old").when_matched_delete("new.gone")
        merge.when_matched_update(copied).when_not_matched_insert(copied).execute()
        return
    current = stored.filter(pl.col("__valid_to").is_null()).drop("__valid_from", "__valid_to")
    changed, gone = pl.collect_all(differences(rows, current, keys), engine="streaming")
    source = pl.concat([pl.concat([changed, gone]).with_columns(closes=True), changed.with_columns(closes=False)])
    source = source.with_columns(
        pl.lit(slot).alias("__valid_from"), pl.lit(None, pl.Datetime("us", "UTC")).alias("__valid_to")
    )
    merge = table.merge(source, f"{same_key} and new.closes and old.__valid_to is null", "new", "old")
    merge = merge.when_matched_update({"__valid_to": "new.__valid_from"})
    merge.when_not_matched_insert(copied, "not new.closes").execute()


def main(task: str, engine: str, path: str, lake: str, keys: str, slot_text: str, masked: str) -> None:
    from deltalake import write_deltalake

    if engine != "connectorx":
        Path(lake, "raw").mkdir(parents=True, exist_ok=True)
        shutil.copy(path, Path(lake, "raw"))
    now, slot = datetime.now(UTC), datetime.fromisoformat(slot_text)
    provenance = {
        "__sdp_file_name": path,
        "__sdp_ingest_timestamp": now,
        "__sdp_ingest_unix_timestamp": int(now.timestamp()),
    }
    tables = with_duckdb(path, task, masked) if engine == "duckdb" else with_polars(path, task)
    for suffix, rows in tables.items():
        silver = f"{lake}/silver/data{suffix}"
        write_deltalake(f"{lake}/bronze/data{suffix}", with_constants(rows, provenance), mode="append")
        if Path(silver).exists():
            change_silver(task, rows, silver, keys.split(","), slot)
            continue
        if task == "scd2":
            import polars as pl

            open_end = pl.lit(None, pl.Datetime("us", "UTC")).alias("__valid_to")
            rows = pl.DataFrame(rows).with_columns(pl.lit(slot).alias("__valid_from"), open_end)
        write_deltalake(silver, rows, configuration={"delta.enableChangeDataFeed": "true"})


if __name__ == "__main__":
    main(*sys.argv[1:])
