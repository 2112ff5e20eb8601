"""usage: browse.py ADDRESS SCREENSHOT [URL]

Has Playwright load URL in the browser at ADDRESS, or take the page that is open.
Clicks its button, and prints what the page then says.
"""

import sys

from playwright.sync_api import sync_playwright

PATIENCE = 600_000

address, screenshot, *urls = sys.argv[1:]
with sync_playwright() as playwright:
    browser = playwright.chromium.connect_over_cdp(f"http://{address}", timeout=PATIENCE)
    [page] = browser.contexts[0].pages
    page.set_default_timeout(PATIENCE)
    for url in urls:
        page.goto(url)
    with page.expect_event("console", lambda message: message.text == "shown"):
        page.click("button")
    page.screenshot(path=screenshot)
    print(page.inner_text("p"))
