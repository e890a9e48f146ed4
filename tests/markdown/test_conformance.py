from contextlib import nullcontext
from itertools import count

import pytest

from coldsnap.adapters.markdown import MarkdownMemory
from coldsnap.testing import check_memory


@pytest.mark.anyio
async def test_it_keeps_the_rules_of_a_memory_store(tmp_path):
    roots = (tmp_path / str(number) for number in count())
    kept = await check_memory(lambda: nullcontext(MarkdownMemory(next(roots))))
    assert "ledger-tells-what-landed" in kept
