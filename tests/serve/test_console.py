"""The console in headless Chromium."""

import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.serve.conftest import PEOPLE

MARKUP = "<img src=x onerror=alert(1)>"


@pytest.fixture(scope="module")
def browser():
    expect.set_options(timeout=30_000)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"))


@pytest.fixture
def page(browser, served):
    """It fails the test if a script fails, or if anything is asked of another server."""
    faults = []
    with browser.new_context(base_url=served.url) as context:
        page = context.new_page()
        page.on("pageerror", lambda error: faults.append(error))
        page.on("console", lambda message: "Content Security" in message.text and faults.append(message.text))
        page.on("request", lambda request: served.url not in request.url and faults.append(request.url))
        yield page
    assert not faults


def click(page, label, role="link"):
    page.get_by_role(role, name=label, exact=True).first.click()


def upload(page, text):
    click(page, "Upload")
    page.locator("input[type=file]").set_input_files(
        {"name": "people.csv", "mimeType": "text/csv", "buffer": text.encode()}
    )


def test_from_signing_in_to_a_query(page, served):
    page.goto("/upload")
    for token, then in (("wrong", "That token is not valid."), (served.tokens[0], "Quality score")):
        page.get_by_label("Token").fill(token)
        click(page, "Sign in", "button")
        expect(page.get_by_text(then)).to_be_visible()

    for text in (PEOPLE, PEOPLE.replace("Bo,", "Bob,")):
        upload(page, text)
        expect(page.get_by_text("Nothing has been loaded yet.")).to_be_visible()
        expect(page.locator("main")).to_contain_text("5555")
        expect(page.locator("main")).not_to_contain_text("41112222")
        click(page, "Load", "button")
        expect(page.get_by_text("Loaded people.csv")).to_be_visible()
        click(page, "See what changed")
        expect(page.get_by_label("Version")).to_be_visible()
    assert page.url.endswith("/tables/silver.people/changes/1")
    expect(page.locator("del, ins")).to_have_text(["Bo", "Bob"])

    click(page, "Mappings")
    click(page, "Edit")
    page.get_by_label("name", exact=True).fill("upper(nmae)")
    expect(page.get_by_role("status")).to_contain_text("did you mean")
    page.get_by_label("name", exact=True).fill("upper(name)")
    click(page, "Save", "button")
    expect(page.get_by_role("status")).to_contain_text("Saved to headwater.yaml")
    assert 'name: "upper(name)"   # as typed' in (served.root / "headwater.yaml").read_text()

    click(page, "Runs")
    click(page, "Run everything", "button")
    expect(page.get_by_text("The run succeeded.")).to_be_visible()
    click(page, "SQL")
    page.get_by_label("Query").fill("select name from core.person order by id")
    click(page, "Run query", "button")
    expect(page.locator("td")).to_have_text(["ADA", "BOB"])
    with page.expect_download() as download:
        click(page, "Download CSV", "button")
    assert download.value.path().read_bytes() == b'"name"\r\n"ADA"\r\n"BOB"\r\n'
    page.reload()
    expect(page.locator("td")).to_have_text(["ADA", "BOB"])
    click(page, "Sign out", "button")
    expect(page.get_by_label("Token")).to_be_visible()


def test_a_failed_run_shows_its_remedy_and_is_retried_in_its_slot(page, served):
    (served.root / "staging/towns/a.csv").write_text('town,n\n"Lund,1\n')
    remedy = served.run(only=["towns"], at="2026-05-01")["entities"][0]["errors"][0]["remedy"]
    page.goto(f"/?token={served.tokens[0]}")
    click(page, "Open the run")
    expect(page.locator(".problem")).to_contain_text(remedy.replace("`", ""))
    (served.root / "staging/towns/a.csv").write_text("town\nLund\n")
    click(page, "Retry", "button")
    expect(page.get_by_text("The run succeeded.")).to_be_visible()
    assert served.api("/runs?name=towns")["runs"][0]["slot"] == "2026-05-01T00:00:00Z"


def test_a_backfill_and_the_field_editor(page, served):
    served.load(PEOPLE)
    page.goto(f"/?token={served.tokens[0]}")
    page.goto("/tables/silver.towns/fields")
    page.get_by_label("domain of town").fill("places")
    click(page, "Save", "button")
    expect(page.get_by_role("status")).to_contain_text("Saved")
    assert served.api("/governance")["domains"] == {"places": ["silver.towns.town"]}
    click(page, "Backfill…", "button")
    page.get_by_label("From").fill("2026-05-01")
    click(page, "Start", "button")
    expect(page.get_by_text("towns: it has no schedule")).to_be_visible()


def test_every_view_has_an_address_and_shows_data_as_text(page, served):
    for name in ("Bo", MARKUP):
        served.load(f"id,name,town,card,<b>x</b>\n1,{name},Lund,1,{MARKUP}\n")
    page.goto(f"/?token={served.tokens[1]}")
    people = "/tables/silver.people"
    views = {
        "/": "Quality score",
        "/tables?q=peo": "silver.people",
        people: "<b>x</b>",
        f"{people}/rows": MARKUP,
        f"{people}/profile": MARKUP,
        f"{people}/profile?whole": MARKUP,
        f"{people}/checks": "expression",
        f"{people}/quarantine": "No row has been rejected.",
        f"{people}/versions": "Version 1",
        f"{people}/changes/1?only=update": MARKUP,
        f"{people}/fields": "<b>x</b>",
        "/tables/core.person/versions": "Version 0",
        "/lineage": "person",
        "/lineage?table=silver.people&column=name": "<b>x</b>",
        "/runs?kind=model&name=person": "core.person",
        "/mappings": "<b>x</b>",
        "/mappings/person/people": "Read only",
        "/governance": "last4",
        "/upload": "a token that may write",
        "/sql?q=select name from people": MARKUP,
    }
    for address, text in views.items():
        page.goto(address)
        expect(page.locator("main")).to_contain_text(text)
        expect(
            page.locator("main img, main .problem, main button:text-matches('^(Run|Run everything|Save)$')")
        ).to_have_count(0)
