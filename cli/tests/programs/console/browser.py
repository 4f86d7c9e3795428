"""A real Chromium, signed in to the console. Whatever it should never do is gathered in `faults`."""

import contextlib
import shutil

from playwright.sync_api import expect, sync_playwright

LAPTOP = {"width": 1366, "height": 800}
# It only stops a hung test.
PATIENCE_MS = 120_000
expect.set_options(timeout=PATIENCE_MS)


@contextlib.contextmanager
def chromium():
    with sync_playwright() as playwright:
        quiet = ["--no-proxy-server", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=quiet)
        try:
            yield browser
        finally:
            browser.close()


def signed_in(browser, site, token, path="/", **options):
    context = browser.new_context(base_url=site, viewport=LAPTOP, **options)
    context.set_default_timeout(PATIENCE_MS)
    page = context.new_page()
    page.faults = []
    page.on("dialog", lambda it: (page.faults.append(f"a dialog: {it.message}"), it.dismiss()))
    page.on("pageerror", lambda it: page.faults.append(f"a script failed: {it}"))
    page.on("console", lambda it: "Content Security Policy" in it.text and page.faults.append(it.text))
    page.on("request", lambda it: it.url.startswith(site + "/") or page.faults.append(f"it fetched {it.url}"))
    page.goto(path)
    page.get_by_label("Token").fill(token)
    page.get_by_role("button", name="Sign in").click()
    expect(page.get_by_role("button", name="Sign out")).to_be_visible()
    return page


def settled(page):
    """Waits until every part of the page has loaded."""
    page.wait_for_load_state()
    expect(page.locator(".waiting, main[aria-busy]")).to_have_count(0)
    assert page.locator("#trouble").inner_text() == "", page.locator("#trouble").inner_text()
