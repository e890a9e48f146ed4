"""Which records a prompt clearly matches. `benchmarks.prompts` has the rates."""

import pytest

from coldsnap.memory.recall import clear_matches, index

RECORDS = [
    ("money", "Amounts are integer cents."),
    ("ledger", "Reverse a wrong booking with an opposite one."),
    ("migrations", "数据库迁移必须可以回滚。"),
    ("first-run", "Try again if it fails."),
    *((f"kafka-{n}", f"Kafka topic {n} is compacted.") for n in range(5)),
    *((f"other-{n}", "Something else.") for n in range(60)),
]
LOG = " ".join(f"frame{n}" for n in range(5000))


@pytest.mark.parametrize(
    ("prompt", "names"),
    [
        ("How is money stored?", ["money"]),
        ("Is this amount in cents?", ["money"]),
        ("数据库迁移失败了", ["migrations"]),
        ("Compact the Kafka topics", ["kafka-0", "kafka-1", "kafka-2"]),
        ("Reverse this list", []),
        ("Try again", []),
        (f"{LOG} money {LOG}", []),
        ("", []),
    ],
    ids=lambda value: ascii(value)[:30],
)
def test_only_a_clear_match_counts(prompt, names):
    found = clear_matches(index(RECORDS), len(RECORDS), prompt)
    assert [RECORDS[position][0] for position in found] == names
