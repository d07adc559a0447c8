"""Every connector but the databases, against servers that the tests start on loopback."""

from contextlib import ExitStack

import pytest
from moto.server import ThreadedMotoServer

from bench import servers
from tests.connectors import apis, queues, stores
from tests.connectors.web import Web

STORES = ["local", "s3", "azure", "sftp", "sharepoint", "google_drive"]
APIS = ["rest", "heartpace", "salesforce", "talkdesk", "teams", "google_sheets", "command"]
QUEUES = ["redis_list", "redis_stream", "sqs", "service_bus"]


@pytest.fixture(scope="session")
def redis_url():
    with servers.redis() as url:
        yield url


@pytest.fixture(scope="session")
def openssh():
    with servers.openssh() as found:
        yield found


@pytest.fixture(scope="session")
def moto():
    server = ThreadedMotoServer("127.0.0.1", port := servers.free_port(), verbose=False)
    server.start()
    yield f"http://127.0.0.1:{port}"
    server.stop()


@pytest.fixture
def serve():
    with ExitStack() as stack:
        yield lambda answer: stack.enter_context(Web(answer))


@pytest.fixture
def system(request, project, serve):
    """The outside system that a test names, with `define` to make it the source of the project's entity."""
    need, drop = request.getfixturevalue, project.root / "drop"
    stand_ins = {
        "sharepoint": stores.Sharepoint,
        "google_drive": stores.GoogleDrive,
        "rest": apis.Rest,
        "heartpace": apis.Heartpace,
        "salesforce": apis.Salesforce,
        "talkdesk": apis.Talkdesk,
        "teams": apis.Teams,
        "google_sheets": apis.GoogleSheets,
        "service_bus": queues.ServiceBus,
    }
    made = {
        "local": lambda: stores.Local(drop),
        "s3": lambda: stores.S3(need("minio")),
        "azure": lambda: stores.Azure(need("azurite")),
        "sftp": lambda: stores.Sftp(drop, *need("openssh")),
        "manual": lambda: stores.Manual(project),
        "command": lambda: apis.Command(project.root),
        "redis_list": lambda: queues.RedisList(need("redis_url")),
        "redis_stream": lambda: queues.RedisStream(need("redis_url")),
        "sqs": lambda: queues.Sqs(need("moto")),
        "sqs_fifo": lambda: queues.Sqs(need("moto"), is_fifo=True),
    }.get(request.param, lambda: stand_ins[request.param](serve))()

    def define(config=None, **settings):
        project.source = made.source
        project.define(config=made.config | (config or {}), **settings)

    made.define = define
    define()
    return made


def on(*kinds):
    return pytest.mark.parametrize("system", kinds, indirect=True)


def column(project, name="id", table="silver/e"):
    return sorted(row[name] for row in project.rows(table))


def failure(project, *arguments, code=1):
    return project.command("run", *arguments, code=code).stderr


def raw_names(project):
    return sorted(path.name for path in (project.root / "lake/raw").rglob("*/*/*/*/*/*/**/*") if path.is_file())
