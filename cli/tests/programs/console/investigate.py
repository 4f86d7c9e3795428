"""investigate.py SITE ANALYST AUDITOR PORTHOLE: an analyst and then an auditor work on the demo's session."""

import csv
import re
import subprocess
import sys

from browser import chromium, settled, signed_in
from playwright.sync_api import expect

site, analyst, auditor, porthole = sys.argv[1:]


def link(page, name):
    page.get_by_role("link", name=name).first.click()
    settled(page)


def press(page, name):
    page.get_by_role("button", name=name, exact=True).click()
    settled(page)


def download(page, name):
    with page.expect_download() as started:
        page.get_by_role("button", name=name, exact=True).click()
    return started.value.path()


def from_the_incident_to_its_cause(page):
    link(page, "Open the queue")
    page.keyboard.press("o")
    page.wait_for_url("**/incidents/*")
    settled(page)
    source, destination = page.locator(".leak > div").all()
    expect(source).to_contain_text(".ssh/id_ed25519")
    expect(destination).to_contain_text("127.0.0.1:8443")
    assert source.bounding_box()["y"] == destination.bounding_box()["y"]
    expect(page.locator(".marks")).to_contain_text("No other session has it")
    expect(page.locator(".graph")).to_contain_text("started by")
    page.locator(".node", has_text="bash agent.sh").first.click()
    expect(page.locator("h1")).to_contain_text("in execs")
    link(page, "See it on the timeline")
    expect(page.locator("tr.current")).to_contain_text("bash agent.sh")


def the_timeline_drives_the_rest(page):
    link(page, "Processes")
    rows = page.locator(".tree tbody tr")
    expect(rows.filter(has_text="sort")).not_to_have_count(0)
    whole = rows.count()
    rows.filter(has_text="id_ed25519").get_by_label("Zoom to its life").last.click()
    page.wait_for_url(re.compile("from="))
    link(page, "Processes")
    assert 0 < rows.count() < whole
    expect(rows.filter(has_text="sort")).to_have_count(0)
    zoomed = rows.count()
    page.reload()
    expect(rows).to_have_count(zoomed)
    page.keyboard.press("0")
    expect(rows).to_have_count(whole)

    box = page.locator("#plot").bounding_box()
    page.mouse.move(box["x"] + 2, box["y"] + 50)
    page.mouse.down()
    page.mouse.move(box["x"] + 30, box["y"] + 50)
    page.mouse.up()
    expect(page.locator(".tab")).to_contain_text("No process in this stretch")
    page.mouse.wheel(0, 4000)
    expect(rows).to_have_count(whole)
    link(page, "Files")
    expect(page.locator(".change", has_text="totals.txt").locator(".added").first).to_be_visible()
    link(page, "Network")
    expect(page.locator("tr", has_text="port 8443")).to_contain_text(["163 B out"])
    expect(page.locator("tr", has_text="collect.example").first).to_contain_text("denied")


def the_terminal_plays(page):
    link(page, "Terminal")
    screen = page.locator("#screen")
    page.locator("#seek").press("Home")
    expect(screen).not_to_contain_text("agent:")
    settled(page)
    press(page, "Step")
    expect(screen).to_contain_text("agent: reading the task")
    expect(screen).not_to_contain_text("agent: done")
    page.reload()
    expect(screen).to_contain_text("agent: reading the task")
    page.get_by_label("Speed").select_option("8")
    press(page, "Play")
    expect(screen).to_contain_text("agent: done")
    page.locator("#seek").press("Home")
    expect(screen).not_to_contain_text("agent:")
    expect(page.get_by_label("Speed")).to_have_value("8")


def triage_from_the_keyboard(page):
    link(page, "Incidents")
    before = page.locator(".queue tbody tr").count()
    page.keyboard.press("j")
    page.locator(".queue a.strong").first.focus()
    page.keyboard.press("a")
    expect(page.locator(".notice")).to_contain_text("goes to ada")
    settled(page)
    expect(page.locator("tr:has(:checked)")).to_contain_text("ada")
    page.keyboard.press("g")
    page.keyboard.type("grace\n")
    expect(page.locator("tr:has(:checked)")).to_contain_text("grace")
    settled(page)
    page.keyboard.press("t")
    page.keyboard.type("planted in the notes\n")
    expect(page.locator(".queue tbody tr")).to_have_count(before - 1)
    page.get_by_label("Status").select_option("true-positive")
    press(page, "Filter")
    expect(page.locator(".queue tbody tr")).to_have_count(1)


def hunt(page):
    link(page, "Hunt")
    page.locator("#sql").press_sequentially("select exe, count(*) as runs from exec")
    page.keyboard.press("Tab")
    page.keyboard.type(" group by 1 order by 2 desc, 1")
    page.keyboard.press("Control+Enter")
    expect(page.locator(".chart")).to_contain_text("/usr/bin/base64")
    with open(download(page, "Download CSV"), newline="") as file:
        assert {"exe": "/usr/bin/base64", "runs": "2"} in list(csv.DictReader(file))
    page.get_by_label("A name for this query").fill("Programs")
    press(page, "Save")
    page.locator("#sql").fill("select exee from execs")
    press(page, "Run")
    expect(page.locator(".problem")).to_contain_text("`exe`")
    page.locator("#sql").fill("select seq, path as key, path as summary from files\nwhere path like '%id_ed25519' and access = 'r'")
    press(page, "Back-test as a rule")
    expect(page.locator(".sentence")).to_contain_text("1 finding in 1 of")
    page.locator("#saved").get_by_role("link", name="Programs").click()
    page.locator("td").get_by_role("link", name="/usr/bin/base64").click()
    expect(page.locator("tbody tr")).to_contain_text(["demo"])
    for words in ["collect[.]example", "10.0.2.0/24", "10.0.2.*", "id_ed25519", "/workspace/*.csv"]:
        page.get_by_label("Search all sessions").fill(words)
        page.keyboard.press("Enter")
        expect(page.locator("p.spread")).to_have_text(re.compile(f"^1 session with {re.escape(words)}"))


def times_say_their_zone(page):
    link(page, "Overview")
    link(page, "demo")
    started = page.locator(".facts .when").first
    utc = started.inner_text()
    press(page, "UTC")
    expect(started).to_contain_text("UTC+9")
    assert int(started.inner_text()[11:13]) == (int(utc[11:13]) + 9) % 24 and utc.endswith(" UTC")


def a_live_session_updates_and_is_frozen(page):
    run = [porthole, "run", "--local", "--quiet", "--name", "live", "--", "sh"]
    with subprocess.Popen(run, stdin=subprocess.PIPE, stdout=subprocess.DEVNULL, text=True, bufsize=1) as shell:
        page.goto("/")
        page.locator(".tile:has(.live)").get_by_role("link", name="live").click()
        shell.stdin.write("/bin/echo later-on\n")
        expect(page.locator(".events")).to_contain_text("later-on")
        for order, state in [("Freeze", "frozen"), ("Thaw", "live")]:
            page.locator("summary", has_text=order).click()
            page.locator(".menu[open] [name=reason]").fill("to look")
            press(page, f"{order} this session")
            expect(page.locator("#heading .chip")).to_have_text(state)
    expect(page.locator("#heading .chip")).to_have_text("exit 0")


def audit(page):
    assert page.url.endswith("/audit")
    press(page, "Verify the store")
    expect(page.locator(".notice")).to_contain_text("OK")
    page.get_by_label("Session", exact=True).fill("demo")
    page.get_by_placeholder("A case or a ticket").fill("case 7")
    press(page, "Hold")
    expect(page.get_by_label("Holds")).to_contain_text("case 7")
    page.get_by_label("From (UTC)").fill("2020-01-01T00:00")
    bundle = download(page, "Export")
    subprocess.run([porthole, "verify", bundle], check=True)
    names = subprocess.check_output([porthole, "--store", bundle, "sql", "select name from sessions"], text=True)
    assert "demo" in names, names
    page.get_by_label("Show").select_option("changes")
    press(page, "Filter")
    for words in ["planted in the notes", "export", "grace", "freeze"]:
        expect(page.get_by_label("The access log")).to_contain_text(words)
    page.goto("/incidents?status=all")
    expect(page.locator(".triage")).to_have_count(0)
    press(page, "Sign out")
    page.goto("/audit")
    expect(page.get_by_label("Token")).to_be_visible()


with chromium() as browser:
    page = signed_in(browser, site, analyst, timezone_id="Asia/Tokyo")
    for step in [
        from_the_incident_to_its_cause,
        the_timeline_drives_the_rest,
        the_terminal_plays,
        triage_from_the_keyboard,
        hunt,
        times_say_their_zone,
        a_live_session_updates_and_is_frozen,
    ]:
        step(page)
    other = signed_in(browser, site, auditor, "/audit")
    audit(other)
    assert not page.faults + other.faults, page.faults + other.faults
