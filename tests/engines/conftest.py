import os

import pytest

from bench import servers
from tests.pipelines.conftest import Folder


@pytest.fixture(scope="package")
def spark():
    with servers.spark() as url:
        yield url


@pytest.fixture(params=["duckdb", "spark"])
def engine(request, monkeypatch, tmp_path):
    """Its name. The variables that lead to it are set."""
    if request.param == "spark":
        monkeypatch.setenv("SPARK_REMOTE", request.getfixturevalue("spark"))
        monkeypatch.setenv("HEADWATER_SPARK_STAGING", str(tmp_path / "staging [1]"))
    else:
        monkeypatch.setenv("HEADWATER_DUCKDB", os.environ["HEADWATER_TEST_DUCKDB"])
    return request.param


@pytest.fixture
def folder(tmp_path):
    return Folder(tmp_path)


def pytest_itemcollected(item):
    # On Spark, the whole comparison takes five minutes.
    if item.path.name == "test_conformance.py" and "[spark" in item.name:
        item.add_marker(pytest.mark.long)
