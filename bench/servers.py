"""Throwaway servers on loopback, for the benchmark and the tests."""

import base64
import importlib.resources
import os
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from azure.storage.blob import BlobServiceClient

PASSWORD = "pw-6f1c9a"


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return int(probe.getsockname()[1])


@contextmanager
def serving(
    command: Sequence[object], is_ready: Sequence[object], log: Path, user: str | None = None
) -> Iterator[None]:
    """Runs a server until the block ends. `is_ready` is a command that succeeds once it answers."""
    with log.open("w") as output:
        server = subprocess.Popen(list(map(str, command)), stdout=output, stderr=output, user=user, cwd=log.parent)
    try:
        deadline = time.monotonic() + 120
        while subprocess.run(list(map(str, is_ready)), capture_output=True, check=False).returncode != 0:
            if server.poll() is not None or time.monotonic() > deadline:
                raise RuntimeError(f"{command[0]} did not start:\n{log.read_text()}")
            time.sleep(0.1)
        yield
    finally:
        # PostgreSQL takes SIGINT, and MariaDB SIGTERM, as the order to stop without waiting for clients.
        server.send_signal(2 if "postgres" in Path(str(command[0])).name else 15)
        try:
            server.wait(30)
        except subprocess.TimeoutExpired:
            server.kill()


@contextmanager
def server_folder(owner: str) -> Iterator[tuple[Path, str | None]]:
    """A folder with `ca.pem`, and a certificate for localhost from it. Servers refuse to run as root."""
    user = owner if os.geteuid() == 0 else None
    with tempfile.TemporaryDirectory(prefix="headwater-server-") as name:
        new_key = "openssl req -x509 -days 2 -nodes -newkey rsa:2048"
        own = "-subj /CN=server -addext subjectAltName=DNS:localhost -addext basicConstraints=CA:FALSE"
        for command in (
            f"{new_key} -subj /CN=authority -keyout ca.key -out ca.pem",
            f"{new_key} {own} -CA ca.pem -CAkey ca.key -keyout server.key -out server.pem",
        ):
            subprocess.run(command.split(), cwd=name, check=True, capture_output=True)
        for path in [Path(name), *Path(name).iterdir()] if user else []:
            shutil.chown(path, owner)
        yield Path(name), user


@contextmanager
def postgres() -> Iterator[tuple[str, Path]]:
    """The URL of an administrator, without a database, and the certificate of the server's authority."""
    programs = max(Path("/usr/lib/postgresql").glob("*/bin"), key=lambda path: float(path.parent.name))
    with server_folder("postgres") as (folder, user):
        (folder / "password").write_text(PASSWORD)
        create = [str(programs / "initdb"), *["-D", "data", "-U", "admin", "-E", "UTF8", "--no-locale", "--no-sync"]]
        create += ["--auth=scram-sha-256", "--pwfile=password"]
        subprocess.run(create, cwd=folder, user=user, check=True, capture_output=True)
        port = free_port()
        settings = f"listen_addresses=127.0.0.1 fsync=off ssl=on ssl_cert_file={folder}/server.pem ssl_key_file={folder}/server.key"
        command = [
            programs / "postgres",
            "-D",
            "data",
            "-p",
            port,
            "-k",
            folder,
            *(f"--{each}" for each in settings.split()),
        ]
        with serving(command, [programs / "pg_isready", "-h", folder, "-p", port], folder / "log", user):
            yield f"postgresql://admin:{PASSWORD}@127.0.0.1:{port}", folder / "ca.pem"


@contextmanager
def mariadb() -> Iterator[tuple[str, Path]]:
    """The URL of an administrator, without a database, and the certificate of the server's authority."""
    with server_folder("mysql") as (folder, user):
        common = ["--no-defaults", f"--datadir={folder}/data"]
        subprocess.run(
            ["mariadb-install-db", *common, "--skip-test-db"], cwd=folder, user=user, check=True, capture_output=True
        )
        (folder / "init.sql").write_text(
            f"GRANT ALL ON *.* TO admin@'%' IDENTIFIED BY '{PASSWORD}' WITH GRANT OPTION;\n"
        )
        port = free_port()
        options = f"""bind-address=127.0.0.1 port={port} socket={folder}/socket init-file={folder}/init.sql
            ssl-cert={folder}/server.pem ssl-key={folder}/server.key character-set-server=utf8mb4
            innodb-flush-log-at-trx-commit=0 innodb-buffer-pool-size=1G secure-file-priv="""
        command = ["/usr/sbin/mariadbd", *common, *(f"--{option}" for option in options.split())]
        is_ready = [
            "mariadb",
            "--no-defaults",
            "-h127.0.0.1",
            f"-P{port}",
            "-uadmin",
            f"-p{PASSWORD}",
            "-e",
            "select 1",
        ]
        with serving(command, is_ready, folder / "log", user):
            yield f"mysql://admin:{PASSWORD}@127.0.0.1:{port}", folder / "ca.pem"


def accepts_connections(port: int) -> list[object]:
    return [sys.executable, "-c", f"import socket; socket.create_connection(('127.0.0.1', {port}))"]


@contextmanager
def minio() -> Iterator[dict[str, str]]:
    """The variables that lead to a server with the bucket `lake`."""
    with tempfile.TemporaryDirectory(prefix="headwater-server-") as name:
        port = free_port()
        (Path(name) / "data/lake").mkdir(parents=True)
        settings = f"MINIO_ROOT_USER=admin MINIO_ROOT_PASSWORD={PASSWORD} MINIO_BROWSER=off MINIO_UPDATE=off"
        command = f"env {settings} MINIO_CI_CD=1 minio server data --quiet --address 127.0.0.1:{port}".split()
        ready = f"http://127.0.0.1:{port}/minio/health/cluster"
        is_ready = [sys.executable, "-c", f"import urllib.request; urllib.request.urlopen('{ready}')"]
        with serving(command, is_ready, Path(name) / "log"):
            yield {
                "AWS_ENDPOINT_URL": f"http://127.0.0.1:{port}",
                "AWS_ACCESS_KEY_ID": "admin",
                "AWS_SECRET_ACCESS_KEY": PASSWORD,
                "AWS_REGION": "us-east-1",
            }


@contextmanager
def azurite() -> Iterator[dict[str, str]]:
    """The variables that lead to a server with the container `lake`."""
    with tempfile.TemporaryDirectory(prefix="headwater-server-") as name:
        port, key = free_port(), base64.b64encode(PASSWORD.encode()).decode()
        options = f"--blobHost 127.0.0.1 --blobPort {port} --inMemoryPersistence --skipApiVersionCheck"
        command = f"env AZURITE_ACCOUNTS=admin:{key} azurite-blob {options} --silent --disableTelemetry".split()
        with serving(command, accepts_connections(port), Path(name) / "log"):
            connection = f"AccountName=admin;AccountKey={key};BlobEndpoint=http://127.0.0.1:{port}/admin"
            with BlobServiceClient.from_connection_string(connection) as client:
                client.create_container("lake")
            yield {"AZURE_STORAGE_CONNECTION_STRING": connection}


@contextmanager
def redis() -> Iterator[str]:
    """Its URL."""
    with tempfile.TemporaryDirectory(prefix="headwater-server-") as name:
        port = free_port()
        command = ["redis-server", "--bind", "127.0.0.1", "--port", port, "--requirepass", PASSWORD, "--save", ""]
        with serving(command, accepts_connections(port), Path(name) / "log"):
            yield f"redis://:{PASSWORD}@127.0.0.1:{port}/0"


@contextmanager
def openssh() -> Iterator[tuple[int, Path]]:
    """Its port, and a folder with its keys `ed25519` and `rsa`. It lets in the keys `user` and `locked`, to SFTP only."""
    with tempfile.TemporaryDirectory(prefix="headwater-server-") as name:
        folder, port = Path(name), free_port()
        keys = [("ed25519", "ed25519", ""), ("rsa", "rsa", ""), ("user", "ed25519", ""), ("locked", "rsa", PASSWORD)]
        for file, kind, passphrase in keys:
            subprocess.run(["ssh-keygen", "-q", "-t", kind, "-N", passphrase, "-f", folder / file], check=True)
        (folder / "allowed").write_text((folder / "user.pub").read_text() + (folder / "locked.pub").read_text())
        (folder / "config").write_text(f"""ListenAddress 127.0.0.1:{port}
            HostKey {folder}/ed25519
            HostKey {folder}/rsa
            AuthorizedKeysFile {folder}/allowed
            PasswordAuthentication no
            KbdInteractiveAuthentication no
            StrictModes no
            PerSourcePenalties no
            PidFile none
            Subsystem sftp internal-sftp
            ForceCommand internal-sftp""")
        # As root it would want a system account to drop its rights to, so it is made to see another user.
        disguise = ["unshare", "--map-user=nobody", "--map-group=nogroup"] if os.geteuid() == 0 else []
        command = [*disguise, shutil.which("sshd"), "-D", "-e", "-f", folder / "config"]
        with serving(command, accepts_connections(port), folder / "log"):
            yield port, folder


@contextmanager
def spark() -> Iterator[str]:
    """The URL of Spark Connect, on a cluster with two executors in processes of their own."""
    home = Path(str(importlib.resources.files("pyspark")))
    with tempfile.TemporaryDirectory(prefix="headwater-server-") as name:
        port = free_port()
        variables = f"SPARK_HOME={home} SPARK_LOCAL_IP=127.0.0.1 SPARK_SCALA_VERSION=2.13 SPARK_LOCAL_DIRS={name}"
        settings = f"""connect.grpc.binding.address=127.0.0.1 connect.grpc.binding.port={port} ui.enabled=false
            connect.authenticate.token={PASSWORD} sql.shuffle.partitions=4 sql.session.timeZone=Asia/Tokyo"""
        command = ["env", *variables.split(), home / "bin/spark-submit", "--master", "local-cluster[2,1,2048]"]
        command += ["--class", "org.apache.spark.sql.connect.service.SparkConnectServer"]
        command += [word for setting in settings.split() for word in ("--conf", f"spark.{setting}")]
        with serving([*command, "spark-internal"], accepts_connections(port), Path(name) / "log"):
            yield f"sc://127.0.0.1:{port}/;token={PASSWORD}"
