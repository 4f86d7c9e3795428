"""Approves the call that waits, from the overview, after a look at its session."""

import sys

from browser import chromium, settled, signed_in
from playwright.sync_api import expect

site, token, words = sys.argv[1:]
with chromium() as browser:
    page = signed_in(browser, site, token)
    question = page.locator(".question", has_text=words)
    question.locator("a.session").click()
    expect(page.get_by_role("button", name="Pause updates")).to_be_visible()
    settled(page)
    expect(question).to_be_visible()
    page.goto("/")
    question.get_by_role("button", name="Approve").click()
    expect(question).to_have_count(0)
    assert page.faults == [], page.faults
