import pytest

from tests.evidence.logs import assistant, call, checkpoint, replacing, result, turns_of, user
from tests.evidence.samples import TOKENS

CODE = "x = 1\n" * 700


def cleaned(*parts):
    return turns_of([user(*parts)])[0]["user"][0]


def answered(text):
    return turns_of([assistant(text)])[0]["final"]


def test_every_text_is_redacted_and_well_formed():
    text, expected = f"\ud800 {TOKENS[0]}\u2028\0", "\ufffd [REDACTED]\u2028\0"
    events = [user("a"), checkpoint(text, replacing(0, 0)), user(text), assistant(text)]
    summary, human, answer, tool = turns_of([*events, call("a", text), result("a")])
    assert summary["summaries"] == human["user"] == [answer["final"]] == [expected]
    assert tool["tools"] == [f"{expected}:succeeded"]


def test_a_block_that_is_not_text_leaves_a_note():
    image = {"type": "image", "data": "private"}
    assert cleaned("See:", image) == "See:\n[omitted non-text content: image]"


def test_a_blank_message_makes_no_turn():
    assert turns_of([user(" \n"), assistant(""), user()]) == []


@pytest.mark.parametrize(
    ("before", "block", "after"),
    [
        ("Look:\n", f"```python\n{CODE}```", "\nWhy?"),
        ("Look:\n", f"~~~\n{CODE}```\n~~~", "\nWhy?"),
        ("Look:\r\n  ", f"```\r\n{CODE}  ```", "\r\nWhy?"),
        ("Look: ", f"```py\n{CODE}x```", "\nWhy?"),
        ("Look:\n", f"```\n{CODE}```", " Why?"),
        ("Look: ", f"```{'x' * 5000}```", " Why?"),
        ("Look:\n", f"````md\n```py\n{CODE}```\n````", ""),
        ("Look:\n", f"```\nprint('```')\n{CODE}```", ""),
        ("Use ``` for code.\n```\nshort\n```\n", f"```\n{CODE}```", ""),
    ],
    ids=range(9),
)
def test_a_long_code_block_is_omitted_unless_a_person_pasted_it(before, block, after):
    note = f"[omitted code block: {len(block)} bytes]"
    assert answered(before + block + after) == before + note + after
    assert cleaned(before + block + after) == before + block + after


def test_the_limit_is_in_bytes_with_the_fences():
    block = "```\n" + "é" * 2044 + "\n```"
    assert answered(block) == block
    assert answered(block.replace("\n", "\nx", 1)) == "[omitted code block: 4097 bytes]"


@pytest.mark.parametrize(
    "text",
    [
        f"```\na\n```\n{CODE}```\nb\n```",
        f"```\n{CODE}Always use tabs.",
        f"Use ``` for code.\n{CODE}And ``` again.",
        "```a" * 50_000,
    ],
    ids=["between two blocks", "never closed", "mentioned", "hostile"],
)
def test_long_text_outside_a_closed_block_stays(text):
    assert cleaned(text) == text
