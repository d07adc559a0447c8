import json

import pytest
from pyiceberg.catalog.memory import InMemoryCatalog
from pyiceberg.exceptions import CommitFailedException, NoSuchNamespaceError, NoSuchTableError
from pyiceberg.schema import Schema
from pyiceberg.table import CommitTableRequest

from tests.connectors.web import SECRET, Web
from tests.pipelines.conftest import Folder


class Catalog:
    """A stand-in for a REST catalogue: pyiceberg's own catalogue, which checks and applies each commit, behind HTTP."""

    def __init__(self, warehouse):
        self.tables = InMemoryCatalog("test", warehouse=f"file://{warehouse}", uri=f"sqlite:///{warehouse}.db")
        self.web = Web(self.answer)
        self.settings = {"url": self.web.url, "warehouse": "main", "auth": {"type": "bearer", "token": SECRET}}
        self.loses_answers = False

    def answer(self, asked):
        if asked.headers["Authorization"] != f"Bearer {SECRET}":
            return 401, {}
        try:
            return self.route(asked)
        except (NoSuchNamespaceError, NoSuchTableError):
            return 404, {}
        except CommitFailedException:
            return 409, {}

    def route(self, asked):
        match asked.method, asked.path.split("/")[2:]:
            case "GET", ["config"]:
                return {"defaults": {}, "overrides": {"prefix": asked.query["warehouse"]}}
            case "POST", ["main", "namespaces"]:
                self.tables.create_namespace_if_not_exists(tuple(asked.json["namespace"]))
                return {}
            case "GET", ["main", "namespaces", space]:
                return {"properties": self.tables.load_namespace_properties(space)}
            case "POST", ["main", "namespaces", space, "tables"]:
                name, location, properties = (asked.json[key] for key in ("name", "location", "properties"))
                self.tables.create_table(
                    (space, name), Schema.model_validate(asked.json["schema"]), location, properties=properties
                )
            case "POST", ["main", "namespaces", space, "tables", name]:
                request = CommitTableRequest.model_validate(
                    {"identifier": {"namespace": [space], "name": name}, **asked.json}
                )
                self.tables.commit_table(self.tables.load_table((space, name)), request.requirements, request.updates)
                if self.loses_answers:
                    return 504, {}, {"Retry-After": "0"}
            case "DELETE", ["main", "namespaces", space, "tables", name]:
                self.tables.drop_table((space, name))
                return {}
            case "GET", ["main", "namespaces", space, "tables", name]:
                pass
        return {"metadata": json.loads(self.tables.load_table((space, name)).metadata.model_dump_json())}


@pytest.fixture
def catalog(tmp_path):
    catalog = Catalog(tmp_path / "warehouse")
    with catalog.web:
        yield catalog


@pytest.fixture
def folder(tmp_path):
    return Folder(tmp_path)
