"""Ways to drive the page."""


def visit(page, site, user="owner", view=""):
    page.context.add_cookies([{"name": "user", "value": user, "domain": "127.0.0.1", "path": "/"}])
    page.goto(site.url + view)


def row_of(page, session_id):
    return page.locator(f'li[data-session="{session_id}"]')


def button(scope, name):
    return scope.get_by_role("button", name=name, exact=True)


def refresh(page):
    """As the timer does it, which moves no focus."""
    page.evaluate("dispatchEvent(new Event('outdated'))")
