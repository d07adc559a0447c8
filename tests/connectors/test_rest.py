"""The `rest` source, and what the vendors' sources add to it."""

import base64
import gzip
import time
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal

import pytest

from tests.connectors.conftest import column, failure, on, raw_names
from tests.connectors.web import SECRET

ROWS = [{"id": n} for n in range(7)]


@pytest.fixture
def api(project, serve):
    def define(answer, settings=None, **config):
        web = serve(answer)
        project.source = {"type": "rest", "config": {"url": f"{web.url}/v1"}}
        project.define(config={"path": "things", **config}, **({"keys": ["id"]} if settings is None else settings))
        return web

    return define


def from_(asked, name, first=0):
    """Three rows, whatever size was asked for, and where the next start."""
    start = int(asked.query.get(name, first))
    return ROWS[start : start + 3], start + 3 if start + 3 < len(ROWS) else None


def by_link(asked):
    rows, rest = from_(asked, "at")
    return 200, rows, {"Link": f'<a,b>; rel="prev", <?at={rest}>; title="x"; rel="next last"'} if rest else {}


PAGINGS = {
    "offset": ({"type": "offset"}, lambda asked: from_(asked, "offset")[0]),
    "offset, total of pages": ({"type": "offset"}, lambda asked: {"data": from_(asked, "offset")[0], "total": 3}),
    "page": ({"type": "page"}, lambda asked: {"items": ROWS[(int(asked.query["page"]) - 1) * 3 :][:3]}),
    "page, clamped": (
        {"type": "page", "start": 0},
        lambda asked: {"total": 7, "items": ROWS[min(int(asked.query["page"]), 2) * 3 :][:3]},
    ),
    "cursor that needs a start": (
        {"type": "cursor", "param": "after", "start": 0, "next": "paging.after"},
        lambda asked: {"data": from_(asked, "after", None)[0], "paging": {"after": from_(asked, "after", None)[1]}},
    ),
    "cursor on the last page too": (
        {"type": "cursor", "next": "data.-1.id"},
        lambda asked: {
            "data": (rows := ROWS[int(asked.query.get("cursor", -1)) + 1 :][:3]),
            "has_more": rows[-1]["id"] < 6,
        },
    ),
    "next_url": (
        {"type": "next_url", "next": "@odata.nextLink"},
        lambda asked: (
            {"value": from_(asked, "at")[0]}
            | ({"@odata.nextLink": f"things?at={rest}"} if (rest := from_(asked, "at")[1]) else {})
        ),
    ),
    "link_header": ({"type": "link_header"}, by_link),
    "page, counted in headers": (
        {"type": "page"},
        lambda asked: (200, ROWS, {"X-WP-Total": 7, "X-WP-TotalPages": 1}) if asked.query["page"] == "1" else (400, {}),
    ),
    "cursor that ends at 0": (
        {"type": "cursor"},
        lambda asked: {"data": from_(asked, "cursor")[0], "next_cursor": from_(asked, "cursor")[1] or 0},
    ),
}


@pytest.mark.parametrize("name", PAGINGS)
def test_every_page_is_read(project, api, name):
    """Known failures: only page one loads, and paging never ends."""
    api(PAGINGS[name][1], pagination=PAGINGS[name][0])
    project.run()
    assert column(project, table="bronze/e") == list(range(7))


def shifting(asked):
    """Row 0 is updated after the first page, and moves to the end."""
    start = int(asked.query["offset"])
    return (ROWS if start == 0 else ROWS[1:] + ROWS[:1])[start : start + 3]


FAULTS = {
    "repeats a cursor": ({"type": "cursor"}, lambda _: {"data": ROWS[:3], "next_cursor": "a"}),
    "the same page twice": ({"type": "offset"}, lambda _: ROWS[:3]),
    "reports 9 records, but gave 7": (
        {"type": "offset"},
        lambda asked: {"data": from_(asked, "offset")[0], "meta": {"total": 9}},
    ),
    "reports 7 records, but gave 6": ({"type": "offset"}, lambda asked: {"data": shifting(asked), "total": 7}),
    "the order shifted": ({"type": "offset"}, shifting),
    "more after 2 pages": ({"type": "link_header", "max_pages": 2}, by_link),
    "answered 500": ({"type": "offset"}, lambda asked: ROWS[:3] if asked.query["offset"] == "0" else (500, {})),
    "answered with an error": (
        {"type": "offset"},
        lambda asked: {"data": []} | ({"data": ROWS[:3]} if asked.query["offset"] == "0" else {"errors": ["late"]}),
    ),
    "tells of more pages (Link)": (None, by_link),
    "tells of more pages (has_more)": (None, lambda _: {"data": ROWS[:3], "has_more": True}),
    "tells of more pages (nextpagetoken)": (
        {"type": "cursor", "next": "cursor"},
        lambda _: {"data": ROWS[:3], "nextPageToken": "a"},
    ),
    "tells of more pages (offset)": ({"type": "cursor", "next": "ofset"}, lambda _: {"data": ROWS[:3], "offset": "a"}),
    "tells of more pages (X-Next-Page)": (None, lambda _: (200, ROWS[:3], {"X-Next-Page": 2})),
    "has an object or a list": ({"type": "next_url"}, lambda _: {"data": ROWS[:3], "next": {"uri": "a"}}),
    "page 1 is not its first": ({"type": "page"}, lambda _: {"data": ROWS[3:], "first": False}),
    "Rate limit": (None, lambda _: {"data": ROWS[:3], "success": False, "message": "Rate limit"}),
    "reports 7 records, but gave 3": (None, lambda _: {"data": ROWS[:3], "total": {"value": 7}}),
    "not clear where the records are": (None, lambda _: {"cats": ROWS, "dogs": ROWS}),
    "(text/html) is not JSON": (None, lambda _: (200, b"<html>", {"Content-Type": "text/html"})),
    "the request to": (None, lambda _: (200, b'[{"id": 1}]', {"Content-Length": 999})),
    "the snapshot is empty": (None, lambda _: []),
}


@pytest.mark.parametrize("message", FAULTS)
def test_a_read_that_may_be_incomplete_deletes_nothing(project, api, message):
    """Known failures: a shifting order skips rows, a dropped connection counts as success, and no rows empty the table."""
    api(lambda _: ROWS)
    project.run()
    api(FAULTS[message][1], pagination=FAULTS[message][0], retries=0)
    assert message in failure(project)
    assert column(project) == column(project, table="bronze/e") == list(range(7))


def test_post_with_a_typed_body_tokens_and_paging_in_it(project, serve):
    web = serve(lambda asked: {"found": {"hits": ROWS[asked.json["page"]["from"] :][:3]}})
    (project.root / "headwater.yaml").write_text(f"""
name: test
sources: [{{name: in, type: rest, config: {{url: "{web.url}/v1?tenant=a", headers: {{X-Version: 2}}}}}}]
entities:
  - name: e
    source:
      name: in
      config:
        path: /search
        method: POST
        params: {{since: "[__SCHEDULEDTIME_AS_ISO__]", q: "a&b=c"}}
        body: {{zip: 00501, code: "7", n: 7, open: true, none: null, tags: [a], at: "[__SCHEDULEDTIME_AS_EPOCH__]"}}
        records: found.hits
        pagination: {{type: offset, param: page.from, size: 5}}
""")
    assert project.run("--at", "2026-08-13")["read"] == 7
    first = web.asked[0]
    assert (first.path, first.headers["X-Version"]) == ("/v1/search", "2")
    assert first.query == {"tenant": "a", "since": "2026-08-13T00:00:00+00:00", "q": "a&b=c"}
    given = {"zip": "00501", "code": "7", "n": 7, "open": True, "none": None, "tags": ["a"], "at": 1786579200}
    assert first.json == given | {"limit": 5, "page": {"from": 0}}
    assert raw_names(project) == ["e_20260813T000000.parquet"]


def test_numbers_keep_their_digits_and_lists_become_children(project, api):
    body = b'[\n{"id": 1,\n "price": 12345678901234567890.12, "lines": [{"n": 1}, {"n": 2}]}]'
    api(lambda _: (200, gzip.compress(body), {"Content-Encoding": "gzip"}), {"keys": ["id"], "normalization": "lists"})
    project.run()
    project.command("rebuild", "e")
    assert (column(project, "price"), column(project, "n", "silver/e__lines")) == (
        [Decimal("12345678901234567890.12")],
        [1, 2],
    )


def test_graphql_and_cursors_that_are_lists(project, api):
    def answer(asked):
        rows = ROWS[asked.json.get("after", [-1])[0] + 1 :][:3]
        return {
            "data": {"o": {"nodes": rows, "pageInfo": {"hasNextPage": rows[-1]["id"] < 6, "end": [rows[-1]["id"]]}}}
        }

    config = {"body": {"query": "q"}, "records": "data.o.nodes"}
    api(answer, **config)
    assert "tells of more pages" in failure(project)
    api(lambda _: {"errors": [{"message": "Throttled"}]}, **config)
    assert "Throttled" in failure(project)
    api(answer, **config, pagination={"type": "cursor", "param": "after", "next": "data.o.pageInfo.end"})
    project.run()
    assert column(project) == list(range(7))


def test_an_object_keyed_by_ids_and_a_spent_rate_limit(project, api):
    spent = 403, {}, {"x-ratelimit-remaining": 0, "x-ratelimit-reset": int(time.time())}
    web = api(lambda _: {"data": {"a": {"n": 1}, "b": {}}} if len(web.asked) > 1 else spent, {}, records="data")
    project.run()
    assert project.rows() == [{"n": 1, "__key": "a"}, {"n": None, "__key": "b"}]


def test_a_watermark_inside_a_text_needs_a_start(project, api):
    api(lambda _: ROWS, params={"$filter": "active and id gt [__WATERMARK__]"}, watermark="id")
    assert "set `watermark_start`" in failure(project, code=2)


def test_csv_from_an_api(project, api):
    api(lambda _: b"id;price\n1;1,5\n", read={"file_type": "csv"})
    project.run()
    assert column(project, "price") == [1.5]


AUTHS = [
    (
        {"type": "basic", "username": "u", "password": SECRET},
        "Authorization",
        f"Basic {base64.b64encode(f'u:{SECRET}'.encode()).decode()}",
    ),
    ({"type": "bearer", "token": SECRET}, "Authorization", f"Bearer {SECRET}"),
    ({"type": "api_key", "key": SECRET}, "X-API-Key", SECRET),
    ({"type": "api_key", "key": SECRET, "name": "code", "in": "query"}, "code", SECRET),
]


@pytest.mark.parametrize(("auth", "name", "value"), AUTHS)
def test_credentials_stay_with_their_origin_and_out_of_messages(project, api, serve, auth, name, value):
    other = serve(
        lambda asked: {"data": ROWS[3:5], "next": f"{web.url}/moved"} if asked.path == "/2" else {"data": ROWS[5:]}
    )
    answers = {
        "/v1/things": (301, b"", {"Location": "/1"}),
        "/1": {"data": ROWS[:3], "next": f"{other.url}/2"},
        "/moved": (302, b"", {"Location": f"{other.url}/3"}),
    }
    web = api(
        lambda asked: answers[asked.path], auth=auth, headers={"X-Secret": SECRET}, pagination={"type": "next_url"}
    )
    assert project.run()["read"] == 7
    assert [asked.headers[name] or asked.query[name] for asked in web.asked] == [value] * 3
    assert [(asked.query, asked.headers[name], asked.headers["X-Secret"]) for asked in other.asked] == [
        ({}, None, None)
    ] * 2

    answers["/1"] = 401, {"error": f"{value} is wrong"}
    assert "**** is wrong" in failure(project)
    assert SECRET not in project.output


def test_a_refresh_token_that_rotates_outlives_the_run(project, api, serve):
    state = {"refresh": SECRET, "access": None, "issued": 0}

    def issue(asked):
        if (asked.form["grant_type"], asked.form["refresh_token"]) != ("refresh_token", state["refresh"]):
            return 400, {"error": "invalid_grant"}
        state.update(
            issued=state["issued"] + 1, refresh=f"refresh-{state['issued']}", access=f"access-{state['issued']}"
        )
        return {"access_token": state["access"], "refresh_token": state["refresh"]}

    auth = {"type": "oauth2", "token_url": serve(issue).url, "client_id": "app", "refresh_token": SECRET}
    web = api(
        lambda asked: ROWS if asked.headers["Authorization"] == f"Bearer {state['access']}" else (401, {}), auth=auth
    )
    for arguments in ([], ["--dry-run"], []):
        assert project.run(*arguments)["read"] == 7
        state["access"] = None
    assert state["issued"] == 3
    assert not [path for path in project.root.glob("lake/**/*") if path.is_file() and b"refresh-" in path.read_bytes()]

    web.answer, web.asked = lambda _: (401, {}), []
    assert "401" in failure(project)
    assert (len(web.asked), state["issued"]) == (2, 4)


def test_retries_are_bounded_and_wait_as_asked(project, api):
    times = []

    def answer(_):
        times.append(time.monotonic())
        return [(429, {}, {"Retry-After": "1.2"}), (503, {}), ROWS, (502, {}), (502, {}), (502, {}), (400, {})][
            len(times) - 1
        ]

    api(answer, retries=2)
    project.run()
    assert times[1] - times[0] >= 1.2
    assert ("502" in failure(project), "400" in failure(project), len(times)) == (True, True, 7)
    api(lambda _: time.sleep(3), timeout_seconds=1, retries=0)
    assert "timed out" in failure(project)


@pytest.mark.parametrize("keys", [["id"], []])
def test_a_watermark_skips_no_tie_late_commit_or_null(project, api, keys):
    def row(number, minutes):
        return {"id": number, "audit": {"at": minutes and (start + timedelta(minutes=minutes)).isoformat()}}

    def answer(asked):
        since = datetime.fromisoformat(asked.query.get("since", "2000-01-01T00:00Z"))
        return [each for each in rows if not each["audit"]["at"] or datetime.fromisoformat(each["audit"]["at"]) > since]

    start = datetime(2026, 1, 1, tzinfo=UTC)
    rows = [row(1, 1), row(2, 600)]
    web = api(answer, {"keys": keys}, watermark="audit.at", params={"since": "[__WATERMARK__]"})
    project.run()
    rows += [row(3, 600), row(4, 590), row(5, None), row(6, 10**8)]
    assert project.run()["read"] == 5
    assert [asked.query for asked in web.asked] == [{}, {"since": "2026-01-01T09:00:00Z"}]
    # A time in the future must not hide what comes before it.
    rows.append({"id": 7, "audit": {"at": datetime.now(UTC).isoformat()}})
    project.run()
    del rows[0]
    assert project.run()["deleted"] == 0
    assert column(project) == list(range(1, 8))
    assert project.run("--full")["deleted"] == 1


def test_an_empty_window_finishes_its_slot_and_deletes_nothing(project, api):
    web = api(
        lambda asked: ROWS if asked.query["from"] == "2026-08-13" else [],
        params={"from": "[__LASTEXECUTION_AS_DATE__]"},
    )
    assert [project.run("--at", f"2026-08-{day}")["warnings"] for day in (13, 14, 15)] == [[]] * 3
    project.command("rebuild", "e")
    assert (len(web.asked), column(project)) == (3, list(range(7)))


@on("salesforce")
def test_salesforce_queries_and_relations(project, system):
    owner = {"attributes": {"type": "User"}, "Name": "A"}
    notes = {"totalSize": 1, "done": True, "records": [{"attributes": {}, "Text": "n"}]}
    system.deliver([{"Id": "500", "Stamp": "2026-01-02T03:04:05.000+0000", "Owner": owner, "Notes": notes}])
    system.define({"columns": ["Id", "Stamp"], "where": "IsClosed = true", "watermark": "Stamp"}, keys=["Id"])
    project.run()
    project.run()
    assert (
        system.query
        == "SELECT Id, Stamp FROM Case WHERE (IsClosed = true) AND (Stamp >= 2026-01-02T02:04:05Z OR Stamp = null)"
    )
    stamp = datetime(2026, 1, 2, 3, 4, 5, tzinfo=UTC)
    assert project.rows() == [{"Id": "500", "Stamp": stamp, "Owner__Name": "A", "Notes": '[{"Text":"n"}]'}]
    notes["done"] = False
    assert "a subquery has more records" in failure(project)


@on("talkdesk")
def test_talkdesk_orders_the_window_and_notices_a_failed_job(project, system):
    project.options, system.ending = {"timezone": "Europe/Stockholm"}, "failed"
    system.define()
    assert "ended as failed" in failure(project, "--at", "2026-08-13")
    assert system.order == {
        "format": "json",
        "timespan": {"from": "2026-08-11T22:00:00", "to": "2026-08-12T22:00:00", "timezone": "UTC"},
    }


@on("google_sheets")
def test_ragged_rows_and_awkward_headers(project, system):
    system.grid = lambda: [["Prices"], [], ["id", "", "id", "note"], [1], [], [2, "b", 3, "c", "over"]]
    project.run()
    assert [list(row.values()) for row in project.rows()] == [[1, None, None, None, None], [2, "b", 3, "c", "over"]]
    assert list(project.rows()[0]) == ["id", "column_2", "id_2", "note", "column_5"]


@on("teams")
def test_a_workbook_s_dates_are_dates(project, system):
    system.deliver([{"day": 46247, "mac": 44785, "at": 46247.5, "days": 3}])
    formats, shown = (
        ["m/d/yyyy", "d mmm yyyy", "[$-409]yyyy-mm-dd hh:mm", '0 "days"'],
        ["8/13/2026", "13 Aug 2026", "", "3 days"],
    )
    system.more = {"numberFormat": [[], formats], "text": [[], shown]}
    project.run()
    assert project.rows() == [
        {"day": date(2026, 8, 13), "mac": date(2026, 8, 13), "at": datetime(2026, 8, 13, 12), "days": 3}
    ]
