"""Each released name takes and gives what it did. Additions are fine."""

from functools import reduce

import pytest

from tests.released import surface
from tests.released.support import differences, recorded

# Each is named in the changelog, with the step to take.
REMOVED = [
    "DshHome.members.diagnose",
    "Remembered",
    *(
        f"{store}.members.{method}"
        for store in ("InMemoryReviews", "MarkdownReviews", "ReviewStore")
        for method in ("find", "get", "put", "unfinished")
    ),
    "ReviewStore.required",
    "Reviewer.members.memory_of",
    "Reviewer.parameters.sessions",
    "StoredReview",
    "WorkspaceMemory",
    "render_memory",
]


def may_grow(description):
    """With lists that may gain items turned into objects, which may gain keys."""
    for key, value in description.items():
        if isinstance(value, dict):
            may_grow(value)
        elif key in ("bases", "choices"):
            description[key] = dict.fromkeys(value)
    return description


def new_demands(released, present, where, *, protocol=False):
    """New arguments that a caller must give, or that a Host's port would have to take."""
    for group in "parameters", "fields":
        for name, entry in present.get(group, {}).items():
            if name not in released.get(group, {}) and (protocol or "default" not in entry):
                yield f"{where} now demands {name}"
    for name, member in released.get("members", {}).items():
        now = present.get("members", {}).get(name, {})
        yield from new_demands(member, now, f"{where}.{name}", protocol="required" in released)


@pytest.mark.parametrize("module", surface.MODULES)
def test_nothing_is_removed_or_changed(module):
    released, present = recorded("surface")[module], surface.describe(module)
    for *above, last in (each.split(".") for each in REMOVED):
        reduce(lambda found, key: found.get(key, {}), above, released).pop(last, None)
    assert differences(may_grow(released), may_grow(present), module) == []
    assert [line for n in released for line in new_demands(released[n], present[n], n)] == []
