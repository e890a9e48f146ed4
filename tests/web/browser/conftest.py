import os
import shutil
from contextlib import ExitStack, contextmanager, nullcontext

import pytest

from tests.consolidation.endpoint import serve_model
from tests.dsh.homes import Home
from tests.web.servers import mounted, reserved_port, serving

WINDOW = {"width": 960, "height": 600}
OFFLINE = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-gpu",
    "--disable-quic",
    "--disable-sync",
    "--no-first-run",
]
# Fewer processes, none started anew for each page, and no click that waits for two real frames.
UNWANTED = [
    "BackForwardCache",
    "CrossOriginOpenerPolicy",
    "PaintHolding",
    "ProactivelySwapBrowsingInstance",
    "RenderDocument",
    "SpareRendererForSitePerProcess",
    "WebUIOmniboxAimPopup",
    "WebUIOmniboxPopup",
]
THRIFTY = [
    f"--disable-features={','.join(UNWANTED)}",
    "--disable-frame-rate-limit",
    "--disable-site-isolation-trials",
    "--enable-features=NetworkServiceInProcess2",
    "--in-process-gpu",
    "--renderer-process-limit=1",
]


# For this package only: while Playwright is open, an asyncio loop is running in this thread.
@pytest.fixture(scope="package")
def browser():
    absent = pytest.fail if os.environ.get("CI") == "true" else pytest.skip
    # The shell is the same engine without a window's parts, and quicker.
    if not (chromium := shutil.which("chromium-headless-shell") or shutil.which("chromium")):
        absent("no chromium is on PATH")
    try:
        from playwright.sync_api import expect, sync_playwright
    except ImportError:
        absent("playwright is not installed")
    expect.set_options(timeout=30_000)
    with sync_playwright() as playwright:
        launched = playwright.chromium.launch(executable_path=chromium, args=OFFLINE + THRIFTY)
        yield launched
        launched.close()


@contextmanager
def open_tab(browser):
    """Its `faults` are script errors and breaches of the policy, such as a request to elsewhere."""
    faults = []

    def on_console(message):
        if message.type == "error" and not message.text.startswith("Failed to load resource"):
            faults.append(message.text)

    with browser.new_context(viewport=WINDOW) as context:
        context.on("weberror", lambda error: faults.append(error.error))
        context.on("console", on_console)
        tab = context.new_page()
        tab.faults = faults
        yield tab


def leave(page):
    for other in page.context.pages[1:]:
        other.close()
    if page.url != "about:blank":
        page.goto("about:blank")


@pytest.fixture(scope="package")
def shared_tab(browser):
    """A window costs more than most tests. A fresh visit takes up nothing of the last."""
    with open_tab(browser) as tab:
        yield tab


@pytest.fixture
def page(browser, shared_tab, request):
    """Fails the test on any fault."""
    alone = "clock" in request.fixturenames
    with open_tab(browser) if alone else nullcontext(shared_tab) as tab:
        tab.faults.clear()
        yield tab
        leave(tab)
        tab.context.clear_cookies()
        if tab.viewport_size != WINDOW:
            tab.set_viewport_size(WINDOW)
    assert not tab.faults


@pytest.fixture
def clock(page):
    """It cannot be uninstalled, so its `page` is not the shared one."""
    return page.clock


@pytest.fixture(scope="package")
def expect(browser):
    from playwright.sync_api import expect

    return expect


@pytest.fixture(scope="package")
def port():
    with reserved_port() as number:
        yield number


@pytest.fixture
def mount(page, port):
    """Takes the arguments of `mounted`. One address for all lets the browser keep the scripts."""
    with ExitStack() as servers:
        yield lambda *sources, **options: servers.enter_context(mounted(port, *sources, **options))
        leave(page)


@pytest.fixture
def host(mount):
    return mount()


@pytest.fixture
def home(tmp_path):
    return Home(tmp_path / "home")


@pytest.fixture
def dialog(page):
    return page.get_by_role("dialog")


@pytest.fixture(scope="package")
def served(tmp_path_factory):
    """One `coldsnap serve` for all tests: its home, its process and its model."""
    home = Home(tmp_path_factory.mktemp("home"))
    with serve_model() as model, serving(home, model) as server:
        yield home, server, model
