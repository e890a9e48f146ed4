import json
from contextlib import suppress

import pytest
import yaml
from hypothesis import example, given, settings
from hypothesis import strategies as st

from coldsnap.adapters.markdown.records import parse_record
from coldsnap.adapters.markdown.rendering import render_record
from coldsnap.ports import LimitExceeded, Limits, UnreadableRecord
from tests.markdown.support import record, text

LIMITS = Limits()
API = text("api", "One.\n\nTwo.")
AWKWARD = [
    *"\0\t \x1b\x7f\x85\xa0\u2028\u2029\ufeff\uffff\U0010fffd😀见",
    *":#'\"\\-?[]{},&*!|>%@`~",
    *["---", "...", "no", "null", "1e3", "word ", "some longer words ", "\\ud83d", "\\U0010fffd"],
]


def texts(*more):
    pieces = st.sampled_from([*AWKWARD, *more]) | st.characters(exclude_characters="\r\n")
    return st.lists(pieces, max_size=60).map("".join).filter(str.strip)


records = st.builds(
    record,
    name=st.just("api"),
    description=texts(),
    content=texts("\n", "\r", "\r\n", "\n---\n"),
    type=st.sampled_from(["feedback", "project", "reference"]),
)


def parse(data, name="api", limits=LIMITS):
    return parse_record(name, data if isinstance(data, bytes) else data.encode(), limits)


def with_keys(extra):
    return API.replace("metadata:", f"{extra}\nmetadata:")


BOMB = "\n".join(
    ["k0: &k0 [x, x]", *(f"k{n}: &k{n} {{a: *k{n - 1}, b: *k{n - 1}}}" for n in range(1, 90))]
)
HAND_EDITED = {
    "bom": "\ufeff" + API,
    "crlf": API.replace("\n", "\r\n"),
    "cr": API.replace("\n", "\r"),
    "utf-16": API.replace("\n", "\r\n").encode("utf-16"),
    "blank-lines-first": "\n\n" + API,
    "spaces-after-dashes": API.replace("---\n", "--- \n"),
    "no-blank-line": API.replace("---\n\n", "---\n"),
    "no-last-newline": API.rstrip(),
    "type-case": API.replace("project", "Project"),
    "key-order": API.replace("name: api\n", "").replace("project\n", "project\nname: api\n"),
    "extra-keys": with_keys("tags: [a, b]\n# why\nseen: 2026-13-45"),
    "flow": API.replace("\n  type: project", " {type: 'project', by: me}"),
    "all-flow": "---\n{name: api, description: API rules, metadata: {type: project}}\n---\n"
    "One.\n\nTwo.",
    "block-scalar": API.replace("API rules", "|\n  API\n  rules\n"),
    "anchor": API.replace("API rules", "&d API rules\nsummary: *d"),
    "alias": API.replace("description: API rules", "summary: &d API rules\ndescription: *d"),
    "python-tag": with_keys("x: !!python/object/apply:builtins.int [nonsense]"),
    "alias-bomb": with_keys(BOMB),
}


@pytest.mark.parametrize("style", HAND_EDITED)
def test_a_hand_edited_record_reads_as_meant(style):
    assert parse(HAND_EDITED[style]).record == record("api", "One.\n\nTwo.")


@pytest.mark.parametrize(
    "value", ["no", "on", "12:30", "007", "1_000", "1.10", "null", "2026-01-01"]
)
def test_values_are_text(value):
    assert parse(text("api", description=value)).record.description == value


@pytest.mark.parametrize("value", ["a\u2028b", "a\tb", '"a\x85\x7fb"', "a\ufeff\uffff"])
def test_characters_that_the_plugin_writes_raw_are_read(value):
    assert parse(text("api", description=value)).record.description == value.strip('"')


def test_json_escapes_are_read():
    assert parse(text("api", description=json.dumps("ok 😀/"))).record.description == "ok 😀/"


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        ("", "does not begin with frontmatter"),
        ("---\nname: api\n", "does not end"),
        ("---\n---\ntext", "has no name"),
        (text("other"), "its name is 'other'"),
        (text("api", " "), "content must not be blank"),
        (text("api", description=""), "description must be one line"),
        (text("api", description="\n  - draft"), "description is a list"),
        (with_keys("note: Keys: where"), "not YAML at line"),
        (API.replace("  type", "\ttype"), "line 5: .* indent with spaces"),
        (with_keys("loop: &a [*a]"), "refers to no anchor"),
        (with_keys("description: again"), "'description' twice"),
        (API.replace("project", "user"), "type should be 'feedback'"),
        (API.replace("metadata:\n  ", ""), "has no metadata.type"),
        (text("api", "café").encode("latin-1"), "line 8 is not UTF-8"),
    ],
)
def test_an_unreadable_record_says_why(data, cause):
    with pytest.raises(UnreadableRecord, match=cause):
        parse(data)


@pytest.mark.parametrize(
    "typed", ["Rule: tabs", "[draft]", "*bold", "`make` first", '"Done" means tested', "Ends in:"]
)
def test_a_description_that_is_not_yaml_reads_as_typed(typed):
    assert parse(text("api", description=typed)).record.description == typed


def test_nesting_is_limited_exactly():
    def nested(levels):
        return with_keys("x: " + "[" * (levels - 1) + "]" * (levels - 1))

    assert parse(nested(200)).record.name == "api"
    assert parse(nested(900), limits=Limits(max_depth=900)).record.name == "api"
    for levels in (201, 400_000):
        with pytest.raises(LimitExceeded, match="--max-depth"):
            parse(nested(levels))


@pytest.mark.parametrize(
    ("description", "written"),
    [
        ("no", "no"),
        ("12:30", "12:30"),
        ("true", '"true"'),
        ("0o7", '"0o7"'),
        ("- item", '"- item"'),
        ("a #b", '"a #b"'),
        ('"x" y', "'\"x\" y'"),
        ("'x' \"y\"", '"\'x\' \\"y\\""'),
        ("a\0\x01", '"a\\0\\x01"'),
        ("x" * 39 + " " + "y" * 39, "x" * 39 + " " + "y" * 39),
        ("x" * 39 + " " + "y" * 40, "x" * 39 + "\n  " + "y" * 40),
        ("😀" * 20 + " " + "y" * 39, "😀" * 20 + "\n  " + "y" * 39),
        (
            "word " * 31 + "end",
            "\n  ".join(["word " * 12 + "word", "word " * 14 + "word", "word " * 3 + "end"]),
        ),
    ],
)
def test_descriptions_are_written_as_the_plugin_writes_them(description, written):
    data = render_record(record("api", description=description), None, LIMITS)
    assert data.decode() == text("api", description=written)


@given(records)
@example(record("007", "\n\n\ufeff---\r\n\0\r\u2028", "long words " * 20_000))
@example(record("true", "---\nname: x\n---\n", "😀" * 5000 + ":"))
def test_every_record_equals_itself_read_back(wanted):
    data = render_record(wanted, None, LIMITS)
    assert parse(data, wanted.name).record == wanted
    if yaml.__with_libyaml__:  # Any other YAML reader sees the same.
        frontmatter = data.split(b"\n---\n")[0]
        assert yaml.load(frontmatter, yaml.CBaseLoader)["description"] == wanted.description


@settings(max_examples=200)
@given(records, st.sampled_from(sorted(HAND_EDITED)))
def test_any_style_can_be_updated_to_any_record(wanted, style):
    assert parse(render_record(wanted, parse(HAND_EDITED[style]), LIMITS)).record == wanted


def test_an_update_keeps_hand_added_keys_and_comments():
    old = "---\n# 我的\ntags: [no, 12:30]\nname: api\ndescription: {} # short\nmetadata:\n"
    old += "    by: me\n    type: {}\n---\n\n{}\n"
    wanted = record("api", "New.", "New: rules", "feedback")
    data = render_record(wanted, parse(old.format("Old", "project", "Old.")), LIMITS)
    assert data.decode() == old.format('"New: rules"', "feedback", "New.")


def test_an_update_that_would_rename_the_record_is_refused():
    old = parse("---\ndescription: &d api\nname: *d\nmetadata: {type: project}\n---\nOld.")
    with pytest.raises(UnreadableRecord, match="plain values"):
        render_record(record("api"), old, LIMITS)


NOISE = [*AWKWARD, "\n", "\r", "\n  ", ": ", "- ", "&a ", "*a", "? ", "%YAML 9.9\n", "!<%ff> "]
NOISE += ['"\\UFFFFFFFF"', '"\\ud800"', "%TAG ! !\n", "\n...\n", "|9", "<<: "]
noise = st.lists(st.sampled_from(NOISE), max_size=12).map(lambda parts: "".join(parts).encode())


@settings(max_examples=600)
@given(st.lists(st.tuples(st.integers(0, 90), st.integers(0, 4), noise | st.binary()), max_size=3))
def test_damage_raises_only_our_own_errors(edits):
    data = API.encode()
    for position, removed, inserted in edits:
        data = data[:position] + inserted + data[position + removed :]
    with suppress(UnreadableRecord, LimitExceeded):
        old = parse(data)
        assert parse(render_record(old.record, old, LIMITS)).record == old.record
