"""Ways to drive the page."""


def sign_in(page, user):
    page.context.add_cookies([{"name": "user", "value": user, "domain": "127.0.0.1", "path": "/"}])


def visit(page, site, user="owner", view=""):
    if page.url != "about:blank":  # An open page would meet its new viewer, and load itself anew.
        page.goto("about:blank")
    sign_in(page, user)
    page.goto(site.url + view)


def row_of(page, session_id):
    return page.locator(f'li[data-session="{session_id}"]')


def button(scope, name):
    return scope.get_by_role("button", name=name, exact=True)


def record_of(page, name):
    return page.locator(".record").filter(has=page.get_by_role("heading", name=name, exact=True))


def review(page, session_id):
    button(row_of(page, session_id), "Review").click()


def refresh(page):
    """As the timer does it, which moves no focus."""
    page.evaluate("dispatchEvent(new Event('outdated'))")
