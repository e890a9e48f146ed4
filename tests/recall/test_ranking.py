"""What a query finds."""

import unicodedata

import anyio
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from benchmarks.recall import LEAST_SCORE, LOCOMO, scores
from coldsnap.memory.ranking import Index
from tests.consolidation.host import record

TEXTS = {
    "stem": "We deployed on Fridays.",
    "zh": "生产环境的数据库用PostgreSQL。",
    "zh-other": "我的猫喜欢数星星。",
    "ja": "テストはコミットの前に実行する。",
    "th": "ฐานข้อมูลสำรองทุกคืน",
    "th-other": "ห้ามใช้ข้อความภาษาอังกฤษ",
    "ko": "배포는 금요일에 하지 않는다",
    "ru": "Резервная копия базы данных",
    "hi": "हिन्दी में उत्तर दें",
    "accents": unicodedata.normalize("NFD", "Le résumé de Zoë à Łódź, Hauptstraße"),
    "identifier": "Read os.environ.DATABASE_URL at start.",
    "words": "The database has a URL. That URL names the database.",
    "cpp": "The engine is C++.",
    "c": "The driver is C.",
    "prefix": "Authentication goes through the proxy.",
    "only-small-words": "To be or not to be.",
}
RECORDS = [record(f"n{n}", text, description="-") for n, text in enumerate(TEXTS.values())]


def found(query):
    return [list(TEXTS)[position] for position, _ in Index().matches(RECORDS, query)]


@pytest.mark.parametrize(
    ("query", "best"),
    [
        ("when is deploying done?", "stem"),
        ("用什么数据库", "zh"),
        ("postgres", "zh"),
        ("猫", "zh-other"),
        ("ｺﾐｯﾄ", "ja"),
        ("ฐานข้อมูล", "th"),
        ("배포", "ko"),
        ("БАЗА", "ru"),
        ("उत्तर", "hi"),
        *[(query, "accents") for query in ("resume", "RÉSUMÉ", "zoe", "lodz", "hauptstrasse")],
        *[(query, "identifier") for query in ("DATABASE_URL", "database_url", "databaseUrl")],
        ("database url", "words"),
        ("c++", "cpp"),
        ("auth", "prefix"),
        ("not to be", "only-small-words"),
        ('"proxy" AND (NEAR* -', "prefix"),
    ],
)
def test_the_best_match_comes_first(query, best):
    assert found(query)[0] == best


@pytest.mark.parametrize("query", ["", "?!", "what is the zebra", "飞机", "\ud800"])
def test_nothing_is_found_for_what_no_record_says(query):
    assert found(query) == []


def test_a_conversation_orders_every_record():
    ordered = Index().by_relevance(RECORDS, "I was told about the proxy. " * 1000)
    assert ordered == [RECORDS[-2], *RECORDS[:-2], RECORDS[-1]]


@pytest.mark.skipif(not LOCOMO.exists(), reason="../shared/locomo is absent")
def test_locomo():
    assert anyio.run(scores, LOCOMO)[0] >= LEAST_SCORE


@settings(max_examples=30)
@given(st.lists(st.lists(st.sampled_from(RECORDS), max_size=6), max_size=4))
def test_a_kept_index_answers_as_a_new_one(generations):
    index, query = Index(), "database auth 数据"
    for records in generations:
        assert index.matches(records, query) == Index().matches(records, query)


def test_neighbours_share_rare_words_however_many_share_the_rest():
    records = [record(f"r{n}", f"Always use t{n % 300}") for n in range(600)]
    nearest = [each[0][0] for each in Index().neighbours(records)]
    assert nearest == [(n + 300) % 600 for n in range(600)]
