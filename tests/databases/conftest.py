"""The tests that need database servers. They start their own, and fail if one does not start.

HEADWATER_TEST_SQLSERVER_URL and HEADWATER_TEST_ORACLE_URL add a real server, whose tables `t` and `other` are replaced.
"""

import contextlib
import itertools
import os
import sqlite3
import sys
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import unquote, urlsplit

import psycopg
import pymssql
import pymysql
import pytest
import seerdb

from bench import servers

KINDS = [
    "postgres",
    "mysql",
    "sqlite",
    "oracle",
    *(["sqlserver"] if "HEADWATER_TEST_SQLSERVER_URL" in os.environ else []),
]
NUMBERS = itertools.count()


@dataclass
class Database:
    kind: str
    url: str
    setup_url: str | None = None
    connections: list = field(default_factory=list)

    def connect(self):
        """A connection whose changes are seen only once it commits."""
        url = urlsplit(self.setup_url or self.url)
        login = {"user": unquote(url.username or ""), "password": unquote(url.password or "")}
        match self.kind:
            case "postgres":
                connection = psycopg.connect(self.url)
            case "mysql":
                several = pymysql.constants.CLIENT.MULTI_STATEMENTS
                connection = pymysql.connect(
                    host=url.hostname, port=url.port, database=url.path[1:], client_flag=several, **login
                )
            case "oracle":
                connection = seerdb.connect(
                    host=url.hostname, port=url.port or 1521, service_name=url.path[1:], autocommit=False, **login
                )
            case "sqlserver":
                connection = pymssql.connect(
                    server=url.hostname, port=str(url.port or 1433), database=url.path[1:], **login
                )
            case _:
                connection = sqlite3.connect(self.url)
        self.connections.append(connection)
        return connection

    def execute(self, *statements):
        """Commits the statements, and gives the last one's rows."""
        connection = self.connections[0] if self.connections else self.connect()
        cursor = connection.cursor()
        for statement in statements:
            cursor.execute(statement)
        names = [column[0] for column in cursor.description or []]
        rows = [dict(zip(names, row, strict=True)) for row in cursor.fetchall()] if names else None
        connection.commit()
        return rows

    def time(self, text):
        return f"TIMESTAMP '{text}'" if self.kind == "oracle" else f"'{text}'"

    @property
    def timestamp_type(self):
        return {"mysql": "datetime(6)", "sqlserver": "datetime2"}.get(self.kind, "timestamp")


@pytest.fixture(scope="session")
def postgres_server():
    with servers.postgres() as server:
        yield server


@pytest.fixture(scope="session")
def mysql_server():
    with servers.mariadb() as server:
        yield server


def new_database(kind, server_url):
    name = f"test_{next(NUMBERS)}"
    with contextlib.closing(
        Database(kind, f"{server_url}/{'postgres' if kind == 'postgres' else ''}").connect()
    ) as admin:
        if kind == "postgres":
            admin.autocommit = True
        admin.cursor().execute(f"create database {name}")
    return f"{server_url}/{name}"


@pytest.fixture(scope="session")
def oracle_urls(request, tmp_path_factory):
    """Headwater's and the tests' way to a real server, or else to seerdb's stand-in, which answers from PostgreSQL."""
    if url := os.environ.get("HEADWATER_TEST_ORACLE_URL"):
        yield url, url
        return
    backend = new_database("postgres", request.getfixturevalue("postgres_server")[0])
    with psycopg.connect(backend) as admin:
        admin.execute("create schema tester")
    folder = tmp_path_factory.mktemp("oracle")
    settings = f"[clients]\nTESTER = {servers.PASSWORD}\n[backend]\ntype = postgres\nconninfo = {backend}\n"
    (folder / "mirror.ini").write_text(settings)

    @contextlib.contextmanager
    def mirror(verifier):
        port = servers.free_port()
        program = Path(__file__).with_name("oracle_stand_in.py")
        options = f"{verifier} -c mirror.ini --port {port} --encryption accepted --failed-login-attempts 0"
        is_ready = servers.accepts_connections(port)
        with servers.serving([sys.executable, program, *options.split()], is_ready, folder / f"{port}.log"):
            yield f"oracle://tester:{servers.PASSWORD}@127.0.0.1:{port}/mirror"

    # The two drivers need different password verifiers, so each has its own stand-in over the same data.
    with mirror("12c") as ours, mirror("11g") as theirs:
        yield ours, theirs


@pytest.fixture(params=KINDS)
def database(request, project):
    """An empty database, which is the project's source."""
    match kind := request.param:
        case "postgres" | "mysql":
            url = new_database(kind, request.getfixturevalue(f"{kind}_server")[0])
        case "oracle":
            url, setup_url = request.getfixturevalue("oracle_urls")
        case "sqlserver":
            url = os.environ["HEADWATER_TEST_SQLSERVER_URL"]
        case _:
            url = str(project.root / "source.db")
    database = Database(kind, url, setup_url if kind == "oracle" else None)
    for table in ("t", "other") if kind in ("oracle", "sqlserver") else ():
        with contextlib.suppress(seerdb.DatabaseError, pymssql.DatabaseError):
            database.execute(f"drop table {table}")
    project.source = {"type": kind, "config": {"url": url}}
    yield database
    for connection in database.connections:
        connection.close()


def only(*kinds):
    return pytest.mark.parametrize("database", [kind for kind in kinds if kind in KINDS], indirect=True)
