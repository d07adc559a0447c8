"""Queues, each with `source`, `config`, `send`, `waiting`, `expire` and `break_down`."""

import base64
import hmac
import json
import threading
import time
import uuid
from email.utils import formatdate
from urllib.parse import parse_qsl, quote_plus

import boto3
import redis

from tests.connectors.web import SECRET


class Queue:
    family = "queue"
    is_partial = True

    def deliver(self, rows):
        self.send([json.dumps(row) for row in rows])

    def expire(self):
        """Ends the leases of a run that was killed."""


class RedisList(Queue):
    def __init__(self, url):
        self.client = redis.Redis.from_url(url)
        self.client.flushall()
        self.source, self.config = {"type": "redis", "config": {"url": url}}, {"queue": "events"}

    def send(self, bodies):
        self.client.rpush("events", *bodies)

    def waiting(self):
        return sum(self.client.llen(key) for key in self.client.scan_iter() if not key.endswith(b":e"))

    def break_down(self):
        self.source["config"]["url"] = self.source["config"]["url"].replace("@", f"{SECRET}@")


class RedisStream(RedisList):
    def __init__(self, url):
        super().__init__(url)
        self.config = {"stream": "events"}

    def send(self, bodies):
        for body in bodies:
            self.client.xadd("events", {"data": body})

    def waiting(self):
        groups = self.client.xinfo_groups("events")
        return groups[0]["pending"] + groups[0]["lag"] if groups else self.client.xlen("events")


class Sqs(Queue):
    def __init__(self, url, is_fifo=False):
        keys = {"access_key_id": "test", "secret_access_key": SECRET}
        self.client = boto3.client(
            "sqs", "eu-north-1", endpoint_url=url, **{f"aws_{name}": keys[name] for name in keys}
        )
        name, self.group = uuid.uuid4().hex + ".fifo" * is_fifo, {"MessageGroupId": "a"} if is_fifo else {}
        fifo = {"FifoQueue": "true", "ContentBasedDeduplication": "true"} if is_fifo else {}
        self.url = self.client.create_queue(QueueName=name, Attributes={"VisibilityTimeout": "1", **fifo})["QueueUrl"]
        self.source = {"type": "sqs", "config": {"url": url, "region": "eu-north-1", **keys}}
        self.config = {"queue": name}

    def send(self, bodies):
        for body in bodies:
            self.client.send_message(QueueUrl=self.url, MessageBody=body, **self.group)

    def counts(self):
        found = self.client.get_queue_attributes(QueueUrl=self.url, AttributeNames=["All"])["Attributes"]
        return [int(found[f"ApproximateNumberOfMessages{kind}"]) for kind in ("", "NotVisible")]

    def waiting(self):
        return sum(self.counts())

    def expire(self):
        while self.counts()[1]:
            time.sleep(0.2)

    def break_down(self):
        self.config["queue"] = "absent"


class ServiceBus(Queue):
    """Peek-lock, with locks of 2 seconds and some throttling."""

    config = {"queue": "orders/subscriptions/lake"}

    def __init__(self, serve):
        self.web, self.lock, self.messages, self.sent, self.calls = serve(self.answer), threading.Lock(), {}, 0, 0
        connection = f"Endpoint={self.web.url}/;SharedAccessKeyName=reader;SharedAccessKey={SECRET}"
        self.source = {"type": "service_bus", "config": {"connection_string": connection}}

    def send(self, bodies):
        for body in bodies:
            self.sent += 1
            self.messages[self.sent] = {"body": body.encode(), "until": 0}

    def waiting(self):
        return len(self.messages)

    def expire(self):
        for message in self.messages.values():
            message["until"] = 0

    def break_down(self):
        self.source["config"]["connection_string"] += "x"

    def is_signed(self, asked):
        token = dict(parse_qsl(asked.headers["Authorization"].removeprefix("SharedAccessSignature ")))
        signature = hmac.digest(SECRET.encode(), f"{quote_plus(token['sr'])}\n{token['se']}".encode(), "sha256")
        return token["sig"] == base64.b64encode(signature).decode() and (self.web.url + asked.path).startswith(
            token["sr"]
        )

    def answer(self, asked):
        if not self.is_signed(asked):
            return 401, b"<Error>InvalidSignature</Error>"
        place, now = asked.path.removeprefix("/orders/subscriptions/lake/messages/"), time.time()
        with self.lock:
            self.calls += 1
            if self.calls % 23 == 0:
                return 503, b"", {"Retry-After": "0.01"}
            if place == "head":
                number = next((number for number, message in self.messages.items() if message["until"] < now), None)
                if number is None:
                    return 204, b""
                message = self.messages[number]
                message |= {"token": str(uuid.uuid4()), "until": now + 2}
                lock = {"LockToken": message["token"], "LockedUntilUtc": formatdate(now + 2, usegmt=True)}
                properties = json.dumps({"SequenceNumber": number, "MessageId": "same", **lock})
                location = f"{self.web.url}/orders/subscriptions/lake/messages/{number}/{message['token']}"
                return 201, message["body"], {"BrokerProperties": properties, "Location": location}
            number, token = place.split("/")
            message = self.messages.get(int(number))
            if not message or message["token"] != token or message["until"] < now:
                return 404, b""
            message["until"] = now + 2 if asked.method == "POST" else 0
            if asked.method == "DELETE":
                del self.messages[int(number)]
            return 200, b""
