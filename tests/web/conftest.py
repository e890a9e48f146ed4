import os
import shutil

import pytest

from tests.web.servers import mounted
from tests.web.sites import open_site

OFFLINE = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-gpu",
    "--disable-quic",
    "--disable-sync",
    "--no-first-run",
]


@pytest.fixture
async def site():
    async with open_site() as opened:
        yield opened


# For one module only: while Playwright is open, an asyncio loop is running in this thread.
@pytest.fixture(scope="module")
def browser():
    absent = pytest.fail if os.environ.get("CI") == "true" else pytest.skip
    if not (chromium := shutil.which("chromium")):
        absent("no chromium is on PATH")
    try:
        from playwright.sync_api import expect, sync_playwright
    except ImportError:
        absent("playwright is not installed")
    expect.set_options(timeout=30_000)
    with sync_playwright() as playwright:
        launched = playwright.chromium.launch(executable_path=chromium, args=OFFLINE)
        yield launched
        launched.close()


@pytest.fixture
def page(browser):
    """Fails the test on a script error, a breach of the policy, or a request to elsewhere."""
    faults = []

    def on_console(message):
        if message.type == "error" and not message.text.startswith("Failed to load resource"):
            faults.append(message.text)

    def on_request(request):
        if not request.url.startswith("http://127.0.0.1:"):
            faults.append(request.url)

    with browser.new_context() as context:
        opened = context.new_page()
        opened.on("pageerror", lambda error: faults.append(error))
        opened.on("console", on_console)
        opened.on("request", on_request)
        yield opened
    assert not faults


@pytest.fixture(scope="module")
def expect(browser):
    from playwright.sync_api import expect

    return expect


@pytest.fixture
def host(page):
    with mounted() as site:
        yield site
        page.close()
