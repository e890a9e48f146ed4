"""Times an agent's own listing: `agent_listings.py KIND HOME ROUNDS` prints `[Sessions, seconds]`.

It runs in the Python that has the maker's package, with the tools that keep the agents offline on
its path. Start-up is not counted, and neither is the building of Codex's database.
"""

import json
import os
import sys
import time
from collections.abc import Callable
from statistics import median


def timed(listing: Callable[[], int], rounds: int) -> tuple[int, float]:
    seconds = []
    for _ in range(rounds):
        began = time.perf_counter()
        listed = listing()
        seconds.append(time.perf_counter() - began)
    return listed, median(seconds)


def claude_code(home: str, rounds: int) -> tuple[int, float]:
    import claude_host

    claude_host.isolate()
    os.environ["CLAUDE_CONFIG_DIR"] = home
    from claude_agent_sdk import list_sessions

    return timed(lambda: len(list_sessions()), rounds)


def codex(home: str, rounds: int) -> tuple[int, float]:
    import codex_host

    codex_host.isolate()
    with codex_host.Model() as model, codex_host.Host(home, model) as host:

        def listing() -> int:
            """At its quickest: the largest pages, and from the database alone."""
            listed, cursor = set(), None
            while True:
                page = host.ask(
                    "thread/list", cursor=cursor, limit=100, modelProviders=[], useStateDbOnly=True
                )
                listed.update(thread["id"] for thread in page["data"])
                if not (cursor := page.get("nextCursor")):
                    return len(listed)

        return timed(listing, rounds)


if __name__ == "__main__":
    kind, home, rounds = sys.argv[1:]
    print(json.dumps((codex if kind == "codex" else claude_code)(home, int(rounds))))
