import json
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from coldsnap.evidence.redaction import redact
from coldsnap.evidence.redaction.shapes import SHAPES
from tests.evidence.samples import HEX, JWT, MARKED, ORDINARY, PREFIXES, RANDOM, TOKENS, UPPER, pem

PRIVATE = "PRIVATE " + "KEY"
LABELS = [PRIVATE, f"RSA {PRIVATE}", f"OPENSSH {PRIVATE}", f"PGP {PRIVATE} BLOCK"]
PIECES = [
    *PREFIXES,
    *sorted({hint for shape in SHAPES for hint in shape.hints}),
    *["password", "token", "key", "auth", "secret", "Authorization", "Bearer", " is ", "value:"],
    *["--token", "密码", "AKIA", "eyJ", '"""', '\\"', "[REDACTED]", "a://b:", "curl ", " -u "],
    *[
        "Passwort",
        " für ",
        " ist ",
        "パスワード",
        "は",
        "「",
        "」",
        "비밀번호",
        "setPassword(",
        "login(",
    ],
    *["mysql ", "Cookie: ", "a=b;", ": |\n "],
    *"\"'`\\ \t\n=:;,.&@/-_|<>()[]{}$*#aZ7\ud800",
    pem(PRIVATE, closed=False),
]


@pytest.mark.parametrize("token", TOKENS, ids=range(len(TOKENS)))
def test_a_token_goes_wherever_it_stands(token):
    for place in ["{}", "Use {} now.", "It is {}.", '("{}")', "用{}登录", "a\\n{}", "x=%20{}&y=1"]:
        assert redact(place.format(token)) == place.format("[REDACTED]")


@pytest.mark.parametrize("marked", MARKED, ids=lambda text: text[:40])
def test_the_secret_goes_and_the_rest_stays(marked):
    text = re.sub("[«»]", "", marked).replace("$R", RANDOM).replace("$H", HEX)
    expected = re.sub("«[^»]*»", "[REDACTED]", marked)
    assert redact(text) == expected
    assert redact(expected) == expected


@pytest.mark.parametrize("text", ORDINARY, ids=lambda text: text[:40])
def test_ordinary_text_stays(text):
    assert redact(text) == text


@pytest.mark.parametrize("ellipsis", ["", "…", "..."])
@pytest.mark.parametrize(
    ("lead", "secret"),
    [
        *[(prefix, RANDOM) for prefix in ("sk-", "sk-proj-", "ghp_", "hf_", "xoxb-", "AIza")],
        ("AKIA", UPPER),
        ("eyJ", JWT[3:]),
        ("Bearer ", RANDOM),
        ("password=", RANDOM),
        ('{"token": "', RANDOM),
        ("postgres://ann:", RANDOM),
        (pem(PRIVATE, closed=False) + " ", RANDOM),
    ],
)
def test_a_title_cut_inside_a_secret_shows_at_most_five_characters_of_it(lead, secret, ellipsis):
    for length in range(6, len(secret) + 1):
        assert secret[:6] not in redact(f"Use {lead}{secret[:length]}{ellipsis}")


@pytest.mark.parametrize("label", LABELS)
def test_a_private_key_goes_whole(label):
    block = pem(label, "Proc-Type: 4,ENCRYPTED", "", RANDOM, RANDOM, "ab==")
    assert redact(f"a\n{block}\nb\n{block}\nc") == "a\n[REDACTED]\nb\n[REDACTED]\nc"
    assert redact(json.dumps({"pem": block, "n": 1})) == '{"pem": "[REDACTED]", "n": 1}'


def test_quotes_spaces_and_accents_as_other_keyboards_type_them():
    for place in "Mot de passe\xa0: «\xa0{}\xa0»", "Passwort: „{}“", "contrasen\u0303a: {}":
        assert redact(place.format("soleil")) == place.format("[REDACTED]")


def test_a_private_key_without_its_last_line_leaves_the_prose_after_it():
    block = pem(PRIVATE, "Proc-Type: 4,ENCRYPTED", "", RANDOM, "ab==", closed=False)
    assert redact(f"{block}\nWhy does it fail?") == "[REDACTED]\nWhy does it fail?"


def test_a_lone_surrogate_becomes_the_replacement_character():
    assert redact("a\ud800 token=abc123 \udfff🚀\0") == "a\ufffd token=[REDACTED] \ufffd🚀\0"


@settings(max_examples=500)
@given(st.lists(st.sampled_from([*PIECES, RANDOM]), max_size=20).map("".join))
def test_redacting_twice_changes_nothing_more(text):
    once = redact(text)
    assert redact(once) == once
    assert "\ud800" not in once


@pytest.mark.parametrize(
    ("lead", "unit"),
    [
        *[("", unit) for unit in ("sk-", "eyJ.", "key=", "token: a ", "a://b:", "-", 'token="')],
        *[("", unit) for unit in ("curl ", "Bearer ", "key>", "secret: |\n", "Cookie: a=")],
        *[("", unit) for unit in ("docker login ", "key for ", "token:\n a", '("TOKEN", "')],
        *[("password", unit) for unit in (" ", "a", "A", "'", ".", "\n")],
        *[("password=", unit) for unit in (" ", "\\", '"', "a.", "(", ";")],
        *[("", unit) for unit in ("パスワードは「", 'setPassword("')],
        *[("password:", unit) for unit in ("\n", "\n ", "\n```", "\ntoken1")],
        *[("Passwort", unit) for unit in (" ", "ä")],
        ("", pem(PRIVATE, closed=False) + "!"),
    ],
)
def test_a_long_hostile_run_ends_and_hides_nothing_before_it(lead, unit):
    """At this length a quadratic scan would run into the suite's timeout."""
    text = f"{TOKENS[0]} .\n{lead}{unit * (400_000 // len(unit))}"
    assert redact(text).startswith("[REDACTED] .\n")
