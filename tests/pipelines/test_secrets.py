"""`${secret:…}` from moto's stand-in for AWS Secrets Manager, and from one of our own for Azure Key Vault."""

import http.server
import json
import threading
import urllib.parse

import boto3
import pytest
from moto.server import ThreadedMotoServer

from bench.servers import free_port


def reveal(folder, reference, secrets, code=0):
    folder.write("quicketl.yml", {"secrets": secrets})
    folder.write("in.csv", "id\n1\n")
    step = {"op": "derive_column", "name": "found", "expr": f"'${{secret:{reference}}}'"}
    report = folder.run("in.csv", transforms=[step], code=code)
    return report["errors"][0]["message"] if code else folder.output()["found"][0].as_py()


def test_aws_secrets_manager(folder):
    port = free_port()
    server = ThreadedMotoServer("127.0.0.1", port, verbose=False)
    server.start()
    try:
        url = f"http://127.0.0.1:{port}"
        keys = {"aws_access_key_id": "test", "aws_secret_access_key": "test"}
        client = boto3.client("secretsmanager", "eu-north-1", endpoint_url=url, **keys)
        arn = client.create_secret(Name="prod/db", SecretString='{"password": "hunter2", "port": 5432}')["ARN"]
        folder.write("credentials", "[other]\naws_access_key_id = test\naws_secret_access_key = test\n")
        folder.environment = {name.upper(): value for name, value in keys.items()}
        folder.environment["AWS_SHARED_CREDENTIALS_FILE"] = "credentials"
        store = {"provider": "aws", "config": {"region_name": "eu-north-1", "endpoint_url": url}}
        assert reveal(folder, "prod/db:password", store) == "hunter2"
        assert reveal(folder, f"{arn}:port", {**store, "profile_name": "other"}) == "5432"
        assert reveal(folder, "absent:-fallback", store) == "fallback"
        assert reveal(folder, "absent", store, code=2) == "the secret absent is not set"
    finally:
        server.stop()


class Vault(http.server.BaseHTTPRequestHandler):
    def answer(self, status, body):
        self.send_response(status)
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())

    def do_POST(self):
        form = dict(urllib.parse.parse_qsl(self.rfile.read(int(self.headers["content-length"])).decode()))
        wanted = {"grant_type": "client_credentials", "client_id": "app", "client_secret": "a&b=c"}
        if (self.path, form) == ("/tenant/oauth2/v2.0/token", {**wanted, "scope": "https://vault.azure.net/.default"}):
            self.answer(200, {"access_token": "token"})
        else:
            self.answer(401, {"error_description": "Invalid client secret"})

    def do_GET(self):
        assert self.headers["authorization"] == "Bearer token"
        self.answer(*((200, {"value": "hunter2"}) if self.path == "/secrets/prod-db?api-version=7.4" else (404, {})))


@pytest.fixture
def vault():
    with http.server.HTTPServer(("127.0.0.1", 0), Vault) as server:
        threading.Thread(target=server.serve_forever).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def test_azure_key_vault(folder, vault):
    names = ("AUTHORITY_HOST", "TENANT_ID", "CLIENT_ID", "CLIENT_SECRET")
    folder.environment = {
        f"AZURE_{name}": value for name, value in zip(names, (vault, "tenant", "app", "a&b=c"), strict=True)
    }
    store = {"provider": "azure", "vault_url": vault}
    assert reveal(folder, "prod/db", store) == "hunter2"
    assert reveal(folder, "absent", store, code=2) == "the secret absent is not set"
    folder.environment["AZURE_CLIENT_SECRET"] = "wrong"
    assert "Invalid client secret" in reveal(folder, "prod/db:-never", store, code=1)
