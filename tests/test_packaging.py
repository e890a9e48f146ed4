"""What is installed, what is public, and that the manual says the same."""

import re
import subprocess
import sys
import tomllib
from collections import defaultdict
from importlib import import_module
from pathlib import Path

import pytest

import coldsnap

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
REFERENCE = (ROOT / "docs/reference.md").read_text(encoding="utf-8")


def test_every_package_is_listed_for_the_wheel():
    setup = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["setuptools"]
    found = {
        ".".join([package, *path.parent.relative_to(ROOT / folder).parts])
        for package, folder in setup["package-dir"].items()
        for path in (ROOT / folder).rglob("*.py")
    }
    assert found == set(setup["packages"])


def test_importing_coldsnap_loads_no_adapter_and_no_extra():
    script = "import coldsnap, sys; print(*sys.modules); coldsnap.adapters.sql.open_store"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    unwanted = ("coldsnap.adapters", "httpx2", "psycopg", "rich", "starlette", "trio", "yaml")
    assert [name for name in loaded if name.startswith(unwanted)] == []


def test_the_reference_lists_exactly_the_public_names():
    listed = defaultdict(set)
    for module, names in re.findall(
        r"^\| `(coldsnap(?:\.\w+)*)` \| (.*?) \|", REFERENCE, re.MULTILINE
    ):
        listed[module].update(re.findall(r"`(\w+)`", names))
    assert len(listed) >= 11
    for name, names in listed.items():
        module = import_module(name)
        assert names == set(module.__all__), name
        assert all(getattr(module, each) for each in names)


def test_every_error_has_its_code_in_the_reference():
    for name in set(coldsnap.__all__) - {"ColdsnapError", "SessionRefused"}:
        if isinstance(kind := getattr(coldsnap, name), type) and issubclass(kind, Exception):
            assert issubclass(kind, coldsnap.ColdsnapError)
            assert f"| `{name}` | `{kind.code}` |" in REFERENCE


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]


@pytest.mark.parametrize(
    "page", ["README.md", "docs/embedding.md", "docs/memory.md", "docs/ports.md"]
)
def test_a_pages_first_example_runs(page, tmp_path):
    code = re.search(r"```python\n(.*?)```", (ROOT / page).read_text("utf-8"), re.DOTALL)[1]
    result = subprocess.run([sys.executable, "-c", code], cwd=tmp_path, capture_output=True)
    assert (result.returncode, result.stderr) == (0, b"")
