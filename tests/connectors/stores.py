"""Stores of files, each with `source`, `config`, `put`, `names` and `break_down`."""

import base64
import csv
import getpass
import hashlib
import io
import itertools
import json
import re
from datetime import UTC, datetime

import boto3
from azure.storage.blob import BlobServiceClient
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import padding, rsa

from tests.connectors.web import SECRET, Vendor

NUMBERS = itertools.count()
NOT_FOUND = 404, {"error": {"code": "itemNotFound"}}


def as_csv(rows):
    writer = csv.DictWriter(text := io.StringIO(), rows[0])
    writer.writeheader()
    writer.writerows(rows)
    return text.getvalue()


class Store:
    family = "files"
    config = {"path": "in"}

    def deliver(self, rows):
        self.put("in/data.csv", as_csv(rows))

    def break_down(self):
        self.source["config"] |= self.wrong


class Local(Store):
    wrong = {"path": "not-mounted"}

    def __init__(self, root):
        self.root = root
        root.mkdir()
        self.source = {"type": "local", "config": {"path": str(root)}}

    def put(self, name, text):
        (self.root / name).parent.mkdir(parents=True, exist_ok=True)
        (self.root / name).write_text(text)

    def names(self):
        return sorted(str(path.relative_to(self.root)) for path in self.root.rglob("*") if path.is_file())


class Sftp(Local):
    wrong = {"user": "stranger", "password": SECRET}

    def __init__(self, root, port, keys):
        super().__init__(root)
        self.options = {"private_key": str(keys / "user"), "host_key": (keys / "ed25519.pub").read_text()}
        self.url = f"sftp://{getpass.getuser().replace('root', 'nobody')}@127.0.0.1:{port}{root}"
        self.source = {"type": "sftp", "config": {"url": self.url, **self.options}}


class S3(Store):
    wrong = {"secret_access_key": SECRET}

    def __init__(self, variables):
        self.options = {name.lower().removeprefix("aws_"): value for name, value in variables.items()}
        keys = {f"aws_{name}": self.options[name] for name in ("access_key_id", "secret_access_key")}
        self.client = boto3.client("s3", "us-east-1", endpoint_url=self.options["endpoint_url"], **keys)
        self.prefix = f"drop {next(NUMBERS)}/"
        self.url = f"s3://lake/{self.prefix[:-1]}"
        self.source = {"type": "s3", "config": {"bucket": "lake", "path": self.prefix, **self.options}}

    def put(self, name, text):
        self.client.put_object(Bucket="lake", Key=self.prefix + name, Body=text.encode())

    def names(self):
        found = self.client.list_objects_v2(Bucket="lake", Prefix=self.prefix).get("Contents", [])
        return sorted(each["Key"].removeprefix(self.prefix) for each in found)


class Azure(Store):
    wrong = {"url": "az://absent"}

    def __init__(self, variables):
        self.options = {"connection_string": variables["AZURE_STORAGE_CONNECTION_STRING"]}
        service = BlobServiceClient.from_connection_string(self.options["connection_string"])
        self.client, self.prefix = service.get_container_client("lake"), f"drop{next(NUMBERS)}/"
        self.url = f"az://lake/{self.prefix[:-1]}"
        self.source = {"type": "azure", "config": {"url": self.url, **self.options}}

    def put(self, name, text):
        self.client.upload_blob(self.prefix + name, text.encode(), overwrite=True)

    def names(self):
        return sorted(
            name.removeprefix(self.prefix) for name in self.client.list_blob_names(name_starts_with=self.prefix)
        )


class Manual(Store):
    family = "manual"
    config = {}

    def __init__(self, project):
        self.project, self.source = project, {"type": "manual", "config": {}}

    def deliver(self, rows):
        (self.project.root / "data.csv").write_text(as_csv(rows))
        self.project.command("upload", "e", "data.csv")


class Drive(Vendor, Store):
    """Items by path. An item's id is its path in hexadecimal."""

    uses_of_a_token = 40

    def __init__(self, serve):
        super().__init__(serve)
        self.files = {}

    def put(self, name, text):
        self.files[name] = (text.encode(), datetime.now(UTC).isoformat(), f'"{next(NUMBERS)}"')

    def names(self):
        return sorted(self.files)

    def exists(self, path):
        return path == "" or any(f"{name}/".startswith(f"{path}/") for name in self.files)

    def page(self, folder, start):
        """Two children, and where the next page starts. The second page is empty."""
        prefix = f"{folder}/".lstrip("/")
        paths = sorted(
            {prefix + name.removeprefix(prefix).split("/")[0] for name in self.files if name.startswith(prefix)}
        )
        paths[2:2] = [None, None]
        return [self.item(path) for path in paths[start : start + 2] if path], start + 2 if start + 2 < len(
            paths
        ) else None

    @staticmethod
    def path_of(item):
        return "" if item == "root" else bytes.fromhex(item).decode()


class Sharepoint(Drive):
    def __init__(self, serve):
        super().__init__(serve)
        site = "https://example.sharepoint.com/sites/sales"
        self.source = {"type": "sharepoint", "config": {"url": f"{self.web.url}/v1.0", "auth": self.auth, "site": site}}

    def admits(self, asked):
        return super().admits(asked) and asked.form["scope"] == "https://graph.microsoft.com/.default"

    def item(self, path):
        item = {"id": path.encode().hex() or "root", "name": path.split("/")[-1]}
        if path not in self.files:
            return item | {"folder": {}, "lastModifiedDateTime": "2001-01-01T00:00:00Z"}
        content, time, tag = self.files[path]
        return item | {"file": {}, "size": len(content), "lastModifiedDateTime": time, "eTag": tag}

    def answer(self, asked):
        if asked.path == "/v1.0/sites/example.sharepoint.com:/sites/sales":
            return {"id": "site,1"}
        match asked.path.removeprefix("/v1.0/sites/site,1/drive/").split("/"):
            case ["root" | "root:", *names]:
                return self.item("/".join(names)) if self.exists("/".join(names)) else NOT_FOUND
            case ["items", item, "children"]:
                items, rest = self.page(self.path_of(item), int(asked.query.get("$skiptoken", 0)))
                return {"value": items} | (
                    {"@odata.nextLink": f"{self.web.url}{asked.path}?$skiptoken={rest}"} if rest else {}
                )
            case ["items", item, "content"]:
                return self.redirect(302, self.files[self.path_of(item)][0])
            case ["items", item] if asked.method == "DELETE":
                if asked.headers["If-Match"] != self.files[self.path_of(item)][2]:
                    return 412, {}
                del self.files[self.path_of(item)]
                return 204, b""
        return NOT_FOUND


class ServiceAccount:
    KEY = rsa.generate_private_key(65537, 2048)

    def service_account(self):
        pem = self.KEY.private_bytes(
            serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
        )
        key = {"client_email": "app@example.com", "private_key": pem.decode(), "token_uri": f"{self.web.url}/token"}
        return {"type": "service_account", "key": json.dumps(key)}

    def admits(self, asked):
        signed, signature = asked.form["assertion"].rsplit(".", 1)
        self.KEY.public_key().verify(
            base64.urlsafe_b64decode(signature + "=="), signed.encode(), padding.PKCS1v15(), hashes.SHA256()
        )
        claims = json.loads(base64.urlsafe_b64decode(signed.split(".")[1] + "=="))
        return claims["aud"] == f"{self.web.url}/token" and claims["scope"].startswith(
            "https://www.googleapis.com/auth/"
        )


class GoogleDrive(ServiceAccount, Drive):
    def __init__(self, serve):
        super().__init__(serve)
        self.source = {
            "type": "google_drive",
            "config": {"url": f"{self.web.url}/drive/v3", "auth": self.service_account()},
        }

    def item(self, path):
        item = {"id": path.encode().hex() or "root", "name": path.split("/")[-1]}
        if path not in self.files:
            return item | {"mimeType": "application/vnd.google-apps.folder"}
        content, time, _ = self.files[path]
        return item | {
            "mimeType": "text/csv",
            "size": str(len(content)),
            "modifiedTime": time,
            "md5Checksum": hashlib.md5(content).hexdigest(),
        }

    def answer(self, asked):
        if asked.path == "/drive/v3/files":
            folder = re.fullmatch(r"'(\w+)' in parents and trashed = false", asked.query["q"])[1]
            items, rest = self.page(self.path_of(folder), int(asked.query.get("pageToken", 0)))
            return {"files": items} | ({"nextPageToken": str(rest)} if rest else {})
        path = self.path_of(asked.path.removeprefix("/drive/v3/files/"))
        if not self.exists(path):
            return NOT_FOUND
        if asked.method == "PATCH" and asked.json == {"trashed": True}:
            del self.files[path]
        return self.files[path][0] if asked.query.get("alt") == "media" else self.item(path)
