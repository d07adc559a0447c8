"""APIs and programs, each with `source`, `config`, `deliver` and `break_down`. Their pages are shorter than asked for."""

import base64
import json
import sys

from tests.connectors.stores import NOT_FOUND, ServiceAccount, Sharepoint
from tests.connectors.web import SECRET, Vendor


class Api(Vendor):
    family = "api"
    rows = ()

    def __init__(self, serve):
        super().__init__(serve)
        self.source = {"type": self.kind, "config": {"url": self.web.url, "auth": self.auth}}

    def deliver(self, rows):
        self.rows = rows

    def grid(self):
        return [list(self.rows[0]), *(["" if value is None else value for value in row.values()] for row in self.rows)]


class Rest(Api):
    kind = "rest"
    config = {"path": "/v1/things", "pagination": {"type": "cursor", "next": "meta.after"}}

    def answer(self, asked):
        start = int(asked.query.get("cursor", 0))
        return {
            "things": self.rows[start : start + 2],
            "meta": {"after": start + 2 if start + 2 < len(self.rows) else None},
        }


class Heartpace(Api):
    """The shape is assumed: only `limit`, `offset` and a `meta` block are known."""

    kind = "heartpace"
    config = {"path": "users"}

    def answer(self, asked):
        start, limit = int(asked.query["offset"]), int(asked.query["limit"])
        return {
            "data": self.rows[start : start + 2],
            "meta": {"total": len(self.rows), "limit": limit, "offset": start},
        }


class Salesforce(Api):
    kind = "salesforce"
    config = {"table": "Case"}

    def __init__(self, serve):
        super().__init__(serve)
        del self.auth["token_url"]

    def answer(self, asked):
        if asked.path == "/services/data/v62.0/sobjects/Case/describe":
            return {
                "fields": [
                    {"name": "Place", "type": "address"},
                    *({"name": name, "type": "string"} for name in self.rows[0]),
                ]
            }
        if asked.path == "/services/data/v62.0/query":
            self.query, start = asked.query["q"], 0
        else:
            assert not asked.query
            start = int(asked.path.removeprefix("/services/data/v62.0/query/01g-"))
        records = [{"attributes": {"type": "Case", "url": "/x"}, **row} for row in self.rows[start : start + 2]]
        page = {"totalSize": len(self.rows), "done": start + 2 >= len(self.rows), "records": records}
        return page if page["done"] else page | {"nextRecordsUrl": f"/services/data/v62.0/query/01g-{start + 2}"}


class Talkdesk(Api):
    kind = "talkdesk"
    config = {"report": "calls", "window": {"start": "[__SCHEDULEDTIME_MINUS_1_DAYS__]"}}
    is_partial = True
    ending = "done"

    def admits(self, asked):
        return asked.headers["Authorization"] == f"Basic {base64.b64encode(f'app:{SECRET}'.encode()).decode()}"

    def answer(self, asked):
        match asked.method, asked.path.removeprefix("/data/reports/calls/"):
            case "POST", "jobs":
                self.order, self.states = asked.json, ["processing"]
                return 202, {"job": {"id": "j1", "status": "created"}}
            case "GET", "jobs/j1" if self.states or self.ending != "done":
                return {"job": {"status": self.states.pop() if self.states else self.ending}}
            case "GET", "jobs/j1":
                return 300, b"", {"Location": "/data/reports/calls/files/j1"}
            case "GET", "files/j1" if not self.states:
                return self.redirect(303, json.dumps({"entries": self.rows}).encode())
        return NOT_FOUND


class Teams(Sharepoint):
    family = "api"
    config = {"path": "General/Plan 1.xlsx"}
    grid = Api.grid
    more = {}

    def __init__(self, serve):
        super().__init__(serve)
        self.source["type"] = "teams"
        self.put(self.config["path"], "")

    def deliver(self, rows):
        self.rows = rows

    def answer(self, asked):
        if asked.path.endswith("/workbook/worksheets"):
            return {"value": [{"name": "Old", "visibility": "Hidden"}, {"name": "Q1", "visibility": "Visible"}]}
        if asked.path.endswith("/workbook/worksheets/Q1/usedRange(valuesOnly=true)"):
            return {"values": self.grid(), **self.more}
        return super().answer(asked)


class GoogleSheets(ServiceAccount, Api):
    kind = "google_sheets"
    config = {"spreadsheet": "https://docs.google.com/spreadsheets/d/abc/edit#gid=0"}

    def __init__(self, serve):
        super().__init__(serve)
        self.source["config"]["auth"] = self.service_account()

    def answer(self, asked):
        if asked.path == "/v4/spreadsheets/abc":
            return {"sheets": [{"properties": {"title": "This year's"}}]}
        assert (asked.path, asked.query["valueRenderOption"]) == (
            "/v4/spreadsheets/abc/values/'This year''s'",
            "UNFORMATTED_VALUE",
        )
        rows = self.grid()
        for row in rows:
            while row and row[-1] == "":
                row.pop()
        return {"values": rows}


class Command:
    family = "api"
    config = {}

    def __init__(self, root):
        self.file = root / "printed.jsonl"
        program = "import sys; print(open('printed.jsonl').read()); sys.exit(open('ending').read() or 0)"
        (root / "ending").write_text("")
        self.source = {
            "type": "command",
            "config": {"command": [sys.executable, "-c", program], "properties": {"key": SECRET}},
        }

    def deliver(self, rows):
        self.file.write_text("\n".join(map(json.dumps, rows)))

    def break_down(self):
        self.file.with_name("ending").write_text(f"the key {SECRET} was refused")
