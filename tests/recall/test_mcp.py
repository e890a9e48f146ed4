"""`coldsnap mcp`, through the SDK's client."""

import json
import os
import signal
import subprocess
import sys
from functools import partial

import anyio
import pytest

from coldsnap.adapters.markdown import MarkdownMemory, MarkdownReviews
from coldsnap.memory import MemoryManager
from tests.dsh.homes import fingerprint

mcp = pytest.importorskip("mcp")


def test_an_agent_reads_memory_and_sees_new_commits(site, tmp_path):
    site.say("s", "set indent=Use tabs.\U000e0041;")
    site.consolidate("s")
    site.say("t", "set port=Listen on 8080.;")
    arguments = ["-m", "coldsnap", "mcp", *site.where]
    server = mcp.StdioServerParameters(
        command=sys.executable, args=arguments, cwd=site.cwd, env=dict(os.environ)
    )

    async def agent(errors):
        before = fingerprint(site.home.path)
        async with mcp.Client(mcp.stdio_client(server, errlog=errors)) as client:

            async def call(tool, **arguments):
                result = await client.call_tool(tool, arguments)
                text = result.content[0].text
                return f"error: {text}" if result.is_error else json.loads(text)

            assert "Use tabs." in client.instructions
            tools = (await client.list_tools()).tools
            assert {tool.name: tool.annotations.read_only_hint for tool in tools} == {
                "memory_search": True,
                "memory_get": True,
                "history_search": True,
                "history_turns": True,
            }
            assert (await call("memory_get", name="indent"))["content"] == "Use tabs.\\U000e0041\n"
            assert await call("memory_search", query="listening") == {"records": []}
            assert "port" in await call("memory_get", name="port")
            assert (await call("memory_get", name="../indent")).startswith("error: ")
            assert (await call("memory_search", query="a", limit=0)).startswith("error: ")
            assert fingerprint(site.home.path) == before

            await anyio.to_thread.run_sync(partial(site.consolidate, "t"))
            found = await call("memory_search", query="listening", limit=1)
            assert [each["name"] for each in found["records"]] == ["port"]

    with open(tmp_path / "stderr", "w") as errors:
        anyio.run(agent, errors)
    assert "Traceback" not in (tmp_path / "stderr").read_text()


@pytest.mark.anyio
async def test_a_store_made_later_is_read_with_its_hand_edits_and_skipped_files(tmp_path):
    from coldsnap.mcp.server import build_server

    def manager():
        return MemoryManager(
            MarkdownMemory(tmp_path / "store"), MarkdownReviews(tmp_path / "store")
        )

    async with mcp.Client(await build_server(manager(), "/srv/shop")) as client:

        async def search(query):
            return (await client.call_tool("memory_search", {"query": query})).structured_content

        assert (await search("tabs"), os.listdir(tmp_path)) == ({"records": []}, [])
        await manager().add(await manager().resolve("/srv/shop"), "Use tabs.", name="indent")
        assert (await search("tabs"))["records"][0]["name"] == "indent"
        [file] = tmp_path.glob("store/workspaces/*/indent.md")
        file.write_text(file.read_text().replace("tabs", "dots"))
        file.with_name("broken.md").write_text("no frontmatter")
        assert await search("tabs") == {"records": [], "skippedFiles": ["broken.md"]}
        assert (await search("dots"))["records"][0]["content"] == "Use dots.\n"


def test_ctrl_c_ends_it_while_stdin_is_open(site):
    with site.spawn("mcp", stdin=subprocess.PIPE) as server:
        print(
            json.dumps({"jsonrpc": "2.0", "id": 1, "method": "ping"}), file=server.stdin, flush=True
        )
        assert json.loads(server.stdout.readline())["id"] == 1
        server.send_signal(signal.SIGINT)
        assert (server.wait(30), server.stderr.read()) == (-signal.SIGINT, "")


def test_an_endless_message_is_refused(site):
    with open("/dev/zero") as endless, site.spawn("mcp", stdin=endless) as server:
        _, errors = server.communicate()
    assert (server.returncode, "past the limit" in str(errors)) == (1, True)
