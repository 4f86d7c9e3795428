"""inspect_pages.py SITE TOKEN PATH...: prints each page's text as a line of JSON, having checked what a browser made of it."""

import json
import os
import re
import sys
from pathlib import Path

from browser import chromium, settled, signed_in

AXE = Path(os.environ["PORTHOLE_TEST_AXE"]).read_text()
HIDDEN = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u061c\u200b\u200e\u200f\u2028-\u202e\u2060-\u2069\ufeff]")
SERIOUS = """async () => (await axe.run({ resultTypes: ["violations"], ...window.only })).violations
    .filter((it) => ["serious", "critical"].includes(it.impact)).map((it) => `${it.id}: ${it.nodes[0].html} ${it.nodes[0].failureSummary}`)"""
FOREIGN = """() => [...document.body.querySelectorAll("*")].filter((it) =>
    it.matches("#planted, script, iframe, object, style, [style], img:not([src='/assets/icon.svg']), a[href]:not([href^='/'], [href^='#']), [href^='//']")
    || it.getAttributeNames().some((name) => name.startsWith("on"))
    || (it.matches("a") && /^\\S*:\\/\\//.test(it.textContent))).map((it) => it.outerHTML)"""
TEXT = """() => { document.querySelector("textarea")?.remove(); return document.title + document.body.textContent; }"""


def check(page):
    settled(page)
    page.evaluate(AXE)
    page.emulate_media(color_scheme="light")
    faults = page.evaluate(SERIOUS)
    page.emulate_media(color_scheme="dark")
    page.evaluate("window.only = { runOnly: ['color-contrast', 'link-in-text-block'] }")
    faults += page.evaluate(SERIOUS) + page.evaluate(FOREIGN)
    if page.evaluate("document.documentElement.scrollWidth > innerWidth"):
        faults.append("it is wider than a laptop")
    text = page.evaluate(TEXT)
    return text, faults + [f"it has {it!r}" for it in HIDDEN.findall(text)]


site, token, *paths = sys.argv[1:]
with chromium() as browser:
    page = signed_in(browser, site, token)
    for path in paths:
        page.goto(path)
        text, faults = check(page)
        page.faults += [f"{path}: {it}" for it in faults]
        print(json.dumps(text))
    assert not page.faults, "\n".join(page.faults)
