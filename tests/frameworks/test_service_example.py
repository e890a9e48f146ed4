import re
import runpy
import sqlite3
import time
from contextlib import closing
from pathlib import Path
from types import SimpleNamespace

import anyio
import pytest
from fastapi.testclient import TestClient
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver

ROOT = Path(__file__).parents[2]
example = SimpleNamespace(**runpy.run_path(str(ROOT / "examples/langgraph_service.py")))
ANN, BOB = "ann@example.com", "bob/../ann@example.com"


def test_it_runs(capsys):
    example.main()
    ann, bob = "'Always send invoices as PDF.'", "'Always write in French.'"
    assert capsys.readouterr().out.splitlines() == [
        f"Remembered: {{'ann': [{ann}], 'bob': [{bob}]}}",
        f"Ann is forgotten: {{'ann': [], 'bob': [{bob}]}}",
    ]


@pytest.mark.anyio
@pytest.mark.parametrize("anyio_backend", ["asyncio"])
@pytest.mark.parametrize("blocks", [2, 3], ids=["StateGraph", "create_agent"])
async def test_the_guides_code_is_a_whole_host(tmp_path, monkeypatch, blocks):
    monkeypatch.chdir(tmp_path)
    page = await anyio.Path(ROOT / "docs/frameworks.md").read_text("utf-8")
    async with AsyncSqliteSaver.from_conn_string("chats.db") as saver:
        await saver.setup()
        names = {"llm": example.ScriptedModel(), "saver": saver}
        exec("\n".join(re.findall(r"```python\n(.*?)```", page, re.DOTALL)[:blocks]), names)
        guide = SimpleNamespace(**names)
        async with guide.open_memory(guide.graph, guide.llm, guide.owners, 0, 0.05) as opened:

            async def say(user, chat, text):
                state = await guide.chat(guide.graph, *opened, user, f"{user}:{chat}", text)
                return state["messages"][-1].text

            await say("ann", 1, "Always send zeppelins.")
            with anyio.fail_after(60):
                while "zeppelins" not in await say("ann", 2, "Hello."):  # noqa: ASYNC110
                    await anyio.sleep(0.05)
            prompt = await say("ann", 2, "Hello.")
            assert (guide.PURPOSE in prompt, "roject" in prompt) == (True, False)
            assert "zeppelins" not in await say("bob", 1, "Hello.")


def test_users_never_mix_and_one_is_forgotten_for_good(tmp_path):
    app = example.make_app(tmp_path, example.ScriptedModel(), b"secret", idle=0, interval=0.05)
    with TestClient(app) as client:

        def say(user, chat, text):
            reply = client.post(f"/chats/{chat}", json={"text": text}, headers={"x-user": user})
            return reply.raise_for_status().json()

        def prompt_once_it_has(word, user):
            deadline = time.monotonic() + 60
            while word not in (prompt := say(user, "later", "Hello.")):
                assert time.monotonic() < deadline
                time.sleep(0.1)
            return prompt

        say(ANN, "first", "Always send zeppelins.")
        say(BOB, "first", "Always write in French.")
        assert "French" not in prompt_once_it_has("zeppelins", ANN)
        assert "zeppelins" not in prompt_once_it_has("French", BOB)
        client.delete("/me", headers={"x-user": ANN}).raise_for_status()
        say(ANN, "first", "Always use Latin.")
        assert "zeppelins" not in prompt_once_it_has("Latin", ANN)
        assert "French" in say(BOB, "third", "Hello.")
    stored = b"".join(path.read_bytes() for path in tmp_path.glob("memory.db*"))
    assert (b"zeppelins" in stored, ANN.encode() in stored) == (False, False)
    with closing(sqlite3.connect(tmp_path / "chats.db")) as chats:
        dump = "".join(chats.iterdump())
    assert b"French".hex().upper() in dump
    assert b"zeppelins".hex().upper() not in dump
