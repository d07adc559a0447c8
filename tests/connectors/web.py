"""An HTTP server on loopback whose answers a test writes."""

import json
import threading
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, unquote, urlsplit

SECRET = "s3cr3t-41b7e0"


@dataclass
class Asked:
    method: str
    path: str
    query: dict
    headers: object
    body: bytes

    @property
    def form(self):
        return dict(parse_qsl(self.body.decode()))

    @property
    def json(self):
        return json.loads(self.body)


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def respond(self):
        url, body = urlsplit(self.path), self.rfile.read(int(self.headers.get("Content-Length", 0)))
        asked = Asked(self.command, unquote(url.path), dict(parse_qsl(url.query)), self.headers, body)
        self.server.asked.append(asked)
        answer = self.server.answer(asked)
        status, body, headers = (*answer, {})[:3] if isinstance(answer, tuple) else (200, answer, {})
        body = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.send_response(status)
        for name, value in ({"Content-Type": "application/json", "Content-Length": len(body)} | headers).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)
        self.close_connection = "Content-Length" in headers

    do_GET = do_POST = do_PUT = do_PATCH = do_DELETE = respond

    def log_message(self, *_):
        pass


class Web(ThreadingHTTPServer):
    """`answer` gives JSON or bytes, or a tuple of a status, that, and optional headers."""

    request_queue_size = 128

    def __init__(self, answer):
        super().__init__(("127.0.0.1", 0), Handler)
        self.answer, self.asked = answer, []
        self.url = f"http://127.0.0.1:{self.server_port}"
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class Vendor:
    """What the vendors' servers share: tokens that expire after a few uses, and throttling now and then."""

    uses_of_a_token = 5

    def __init__(self, serve):
        self.lock, self.uses, self.calls, self.is_down = threading.RLock(), {}, 0, False
        self.web = serve(self.guarded)
        # Downloads are on another origin, which must get no credentials.
        self.downloads = {}
        self.elsewhere = serve(
            lambda asked: (400, b"") if "Authorization" in asked.headers else self.downloads[asked.path]
        )
        self.auth = {
            "type": "oauth2",
            "token_url": f"{self.web.url}/token",
            "client_id": "app",
            "client_secret": SECRET,
        }

    def admits(self, asked):
        return (asked.form.get("client_id"), asked.form.get("client_secret")) == ("app", SECRET)

    def guarded(self, asked):
        with self.lock:
            if asked.path.endswith("/token"):
                if not self.admits(asked):
                    return 401, {"error": "invalid_client"}
                self.uses[token := f"token-{len(self.uses)}"] = 0
                return {"access_token": token, "instance_url": self.web.url}
            token = asked.headers.get("Authorization", "").removeprefix("Bearer ")
            if self.uses.get(token, 10**6) >= self.uses_of_a_token:
                return 401, [{"errorCode": "INVALID_SESSION_ID", "message": "expired"}]
            self.uses[token] += 1
            self.calls += 1
            if self.is_down:
                return 503, {"error": f"down, and your token was {token}"}, {"Retry-After": "0"}
            if self.calls % 4 == 0:
                return 429, {"error": {"code": "TooManyRequests"}}, {"Retry-After": "0.012"}
            return self.answer(asked)

    def redirect(self, status, content):
        self.downloads[path := f"/{len(self.downloads)}"] = content
        return status, b"", {"Location": self.elsewhere.url + path}

    def break_down(self):
        self.is_down = True
