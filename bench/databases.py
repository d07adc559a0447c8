"""Databases that hold one of the benchmark's inputs as a table."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from urllib.parse import urlsplit

import duckdb
import psycopg
import pymysql

from bench import servers

TYPES = {"BIGINT": "bigint", "DOUBLE": "decimal(15, 2)", "DATE": "date", "VARCHAR": "varchar(100)"}


@contextmanager
def holding(kind: str, csv: Path, keys: tuple[str, ...], scratch: Path) -> Iterator[str]:
    """The URL of a database with the rows of `csv` in its table `data`."""
    rows = duckdb.read_csv(str(csv))
    columns = ", ".join(f"{name} {TYPES[str(each)]}" for name, each in zip(rows.columns, rows.types, strict=True))
    create = f"create table data ({columns}, primary key ({', '.join(keys)}))"
    if kind == "postgres":
        with servers.postgres() as (url, _):
            with psycopg.connect(f"{url}/postgres") as db, csv.open("rb") as file:
                db.execute(create.encode())
                with db.cursor().copy("copy data from stdin (format csv, header, freeze)") as copy:
                    while chunk := file.read(1 << 20):
                        copy.write(chunk)
                db.execute("analyze data")
            yield f"{url}/postgres?sslmode=disable"
    elif kind == "mysql":
        with servers.mariadb() as (url, _):
            login = {"user": "admin", "password": servers.PASSWORD, "local_infile": True, "autocommit": True}
            with pymysql.connect(host="127.0.0.1", port=urlsplit(url).port, **login) as my, my.cursor() as cursor:
                for statement in ("create database bench", "use bench", create):
                    cursor.execute(statement)
                layout = "fields terminated by ',' optionally enclosed by '\"' ignore 1 lines"
                cursor.execute(f"load data local infile %s into table data {layout}", [str(csv)])
            yield f"{url}/bench"
    else:
        path = scratch / "source.db"
        with closing(sqlite3.connect(path)) as lite, lite:
            # SQLite has no exact decimals.
            lite.execute(create.replace(TYPES["DOUBLE"], "real"))
            texts = rows.select("columns(*)::varchar").fetchall()
            lite.executemany(f"insert into data values ({', '.join('?' * len(rows.columns))})", texts)
        yield f"sqlite://{path}"
        path.unlink()
