"""smoothness.py SITE TOKEN SESSION STEPS: the time between frames while a session is zoomed and scrolled, beside none of that."""

import sys
from itertools import pairwise

from browser import chromium, settled, signed_in

WATCH = """() => {
    const frames = window.times = [];
    const tick = (now) => { frames.push(now); if (frames === window.times) requestAnimationFrame(tick); };
    requestAnimationFrame(tick);
}"""


def measure(page, name, step):
    page.evaluate(WATCH)
    for number in range(int(steps)):
        step(number)
        page.wait_for_timeout(400 if number % 12 == 11 else 30)
    settled(page)
    times = page.evaluate("window.times")
    gaps = sorted(b - a for a, b in pairwise(times))
    print(f"  {name:<46} {gaps[len(gaps) // 2]:>8.1f} {gaps[len(gaps) * 95 // 100]:>8.1f} {gaps[-1]:>8.1f}")


site, token, session, steps = sys.argv[1:]
with chromium() as browser:
    page = signed_in(browser, site, token, f"/sessions/{session}?rows=all")
    print(f"{'ms between frames, in Chromium':<46} {'median':>8} {'p95':>8} {'most':>8}")
    measure(page, "beside: at rest", lambda _: None)
    page.locator("#plot").hover()
    measure(page, "zooming", lambda number: page.mouse.wheel(0, -60 if number // 12 % 3 < 2 else 60))
    page.goto(f"/sessions/{session}?rows=all")
    page.mouse.move(700, 700)
    measure(page, "scrolling", lambda _: page.mouse.wheel(0, 240))
    assert not page.faults, page.faults
