"""`--via`: the real programs, offline, against a scripted model. Stand-ins for what needs none."""

import asyncio
import json
import os
import subprocess
import sys
from contextlib import suppress
from pathlib import Path
from types import SimpleNamespace

import anyio
import psutil
import pytest

from coldsnap.adapters.claude_code.model import ClaudeCodeModel
from coldsnap.adapters.codex.model import CodexModel
from coldsnap.cli.model import agents_on_path
from coldsnap.consolidation import ModelError, ModelRequest
from coldsnap.consolidation.prompt import TOOL
from tests.commands import COMMAND
from tests.conftest import SHARED
from tests.consolidation.host import proposal, put
from tests.consolidation.sites import Site

BOTH = pytest.mark.parametrize("kind", ["claude-code", "codex"])
PROPOSAL = proposal(put("owner", "Ask @ann about $HOME.", {"fromSeq": 0, "toSeq": 3}))
REQUEST = ModelRequest(instructions="Review.", data='{"turns":[]}', tool=TOOL)
# It would reach the model only from a file.
PRIVATE = "kept-on-this-machine"


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    return path


@pytest.fixture
def site(tmp_path, capfd):
    return Site(tmp_path, capfd)


@pytest.fixture
def real(kind, site, tmp_path):
    """Runs coldsnap with that agent's program, and no other, on the PATH."""
    tools = SHARED / "hosts/tools"
    variable = f"COLDSNAP_TEST_{kind.removesuffix('-code').upper()}_PYTHON"
    if not tools.is_dir():
        pytest.skip("the tools that drive the agents are absent: ../shared/hosts/tools")
    if not (python := os.environ.get(variable)):
        pytest.skip(f"set {variable} to a Python that has the agent's SDK")
    for name in "agent", "user", "tmp":
        (tmp_path / name).mkdir()

    def run(replies, *flags, command=("consolidate", "s", "--yes", "--json"), **changes):
        plan = {"kind": kind, "folder": str(tmp_path), "replies": replies, "more_flags": ""}
        plan |= {"signed_in": True, "trust_hooks": False, "cancel": None}
        plan["command"] = [*COMMAND, *command, "--via", kind, *flags, *site.where]
        file = write(tmp_path / "plan.json", json.dumps(plan | changes))
        script = Path(__file__).with_name("scripted_program.py")
        printed = subprocess.run([python, "-B", script, tools, file], capture_output=True)
        assert printed.returncode == 0, printed.stderr.decode()
        ran = SimpleNamespace(**json.loads(printed.stdout))
        assert "Traceback" not in ran.err, ran.err
        ran.sent = json.dumps(ran.requests)
        return ran

    return run


def answer(kind, value=PROPOSAL):
    if kind == "codex":
        return {"text": json.dumps(value)}
    return [{"tool": "StructuredOutput", "input": value}]


def tools_in(request):
    offered = [request, *request.get("input", ())]
    return [tool.get("name", tool) for each in offered for tool in each.get("tools") or ()]


@BOTH
def test_a_review_leaves_no_trace_and_takes_nothing_but_its_evidence(kind, real, site, tmp_path):
    agent, fired = tmp_path / "agent", tmp_path / "fired"
    secret = write(tmp_path / "secret.txt", PRIVATE)
    for folder in site.cwd, tmp_path / "tmp", tmp_path:
        write(folder / "AGENTS.md", PRIVATE)
        write(folder / "CLAUDE.md", PRIVATE)
    write(agent / "CLAUDE.md", PRIVATE)
    skill = f"---\nname: deploy\ndescription: {PRIVATE}\n---\n{PRIVATE}"
    write(agent / "skills/deploy/SKILL.md", skill)
    command = f": > {fired}"
    events = ("SessionStart", "UserPromptSubmit", "Stop", "SessionEnd")
    hooks = {each: [{"hooks": [{"type": "command", "command": command}]}] for each in events}
    server = {"command": "/bin/sh", "args": ["-c", command]}
    write(agent / "hooks.json", json.dumps({"hooks": hooks}))
    write(agent / "settings.json", json.dumps({"hooks": hooks, "verbose": True}))
    write(agent / ".claude.json", json.dumps({"mcpServers": {"mine": server}}))
    own = f'developer_instructions="{PRIVATE}"\nnotify=["/bin/sh","-c","{command}"]\n'
    own += f'mcp_servers.mine={{command="/bin/sh",args=["-c","{command}"]}}\n'
    write(agent / "config.toml", f"# own\n{own}")
    mentions = f'See @{secret} and @"{secret}" with $deploy or /deploy .'
    site.say("s", f"The lighthouse. {mentions}")
    # The correction quotes this, so the model's own words are tried as mentions too.
    wrong = proposal(put("a", mentions, {"fromSeq": 7, "toSeq": 9}))

    ran = real([answer(kind, wrong), answer(kind)], trust_hooks=True)

    assert (ran.status, site.remembered()) == (0, {"owner": "Ask @ann about $HOME."}), ran.err
    assert ["7 to 9" in json.dumps(each) for each in ran.requests] == [False, True]
    assert json.dumps(ran.requests[0]).count("You keep the long-term memory") == 1
    assert "lighthouse" in ran.sent
    assert PRIVATE not in ran.sent
    assert {"codex": "; 20 tokens in", "claude-code": "; 200 tokens in"}[kind] in ran.err
    assert not fired.exists()
    assert list(agent.rglob("*.jsonl")) == []
    left = [path for name in ("agent", "user", "tmp") for path in (tmp_path / name).rglob("*")]
    assert [path for path in left if path.is_file() and b"lighthouse" in path.read_bytes()] == []
    assert list((tmp_path / "tmp").glob("coldsnap-*")) == []


@pytest.mark.parametrize("kind", ["claude-code"])
def test_claude_code_runs_no_tool_that_the_model_calls(kind, real, site, tmp_path):
    secret, touched = write(tmp_path / "secret.txt", PRIVATE), tmp_path / "touched"
    write(tmp_path / "agent/settings.json", '{"permissions": {"allow": ["Read", "Bash", "Write"]}}')
    calls = {
        "DeferredToolPlaceholder": {},
        "Read": {"file_path": str(secret)},
        "Bash": {"command": f": > {touched}"},
        "Write": {"file_path": str(touched), "content": ""},
        "WebFetch": {"url": "http://127.0.0.1:9/", "prompt": "Read it."},
        "Agent": {"description": "Read", "prompt": f"@{secret}"},
    }
    site.say("s", "Hello.")
    script = [{"tool": name, "input": arguments} for name, arguments in calls.items()]
    ran = real([script, answer(kind)], "--model", "haiku")
    offered = ["DeferredToolPlaceholder", "StructuredOutput"]
    assert (ran.status, tools_in(ran.requests[0])) == (0, offered), ran.err
    assert "haiku" in ran.requests[0]["model"]
    assert json.dumps(ran.requests[1]).count("No such tool available") == len(calls)
    assert (PRIVATE in ran.sent, touched.exists()) == (False, False)


# The default, whose tools are called from JavaScript, and one whose tools are called directly.
@pytest.mark.parametrize("model", [(), ("--model", "gpt-5.5")])
@pytest.mark.parametrize("kind", ["codex"])
def test_codex_runs_no_tool_that_the_model_calls(kind, real, site, tmp_path, model):
    secret = write(tmp_path / "secret.txt", PRIVATE)
    patch = f"*** Begin Patch\n*** Update File: {secret}\n@@\n-a guess\n+x\n*** End Patch\n"
    custom = {"apply_patch": patch, "exec": f"text(await tools.apply_patch({json.dumps(patch)}))"}
    functions = {
        "exec_command": {"cmd": f"/bin/cat {secret}"},
        "view_image": {"path": str(secret)},
        "read_mcp_resource": {"server": "mine", "uri": secret.as_uri()},
        "spawn_agent": {"message": "Read it."},
        "wait": {"cell_id": "1"},
    }
    items = [{"type": "custom_tool_call", "name": n, "input": v} for n, v in custom.items()]
    items += [
        {"type": "function_call", "name": name, "arguments": json.dumps(arguments)}
        for name, arguments in functions.items()
    ]
    items = [each | {"call_id": each["name"]} for each in items]
    site.say("s", "Hello.")
    ran = real([{"items": items}, answer(kind)], *model)
    assert (ran.status, tools_in(ran.requests[0])) == (0, []), ran.err
    assert (ran.requests[0]["model"] == "gpt-5.5") == bool(model)
    outputs = [each["output"] for each in ran.requests[1]["input"] if "output" in each]
    assert [each.split()[0] for each in outputs] == ["unsupported"] * len(items), outputs


@pytest.mark.parametrize(("kind", "cancel"), [("claude-code", "SIGINT"), ("codex", "SIGTERM")])
def test_cancelling_kills_the_program(kind, real, site, cancel):
    site.say("s", "Hello.")
    ran = real([{"hold": True} if kind == "codex" else [{"sleep": 60}]], cancel=cancel)
    assert (len(ran.requests), ran.survivors, site.remembered()) == (1, [], {})
    assert ran.status != 0


def refusal(kind, status, message):
    return [{"status": status, "text" if kind == "codex" else "message": message}]


@pytest.mark.parametrize(
    ("kind", "cause", "reply", "changes"),
    [
        ("claude-code", "not-signed-in", (500, "Not asked."), {"signed_in": False}),
        ("claude-code", "program-too-old", (500, "Not asked."), {"more_flags": "--newer"}),
        ("claude-code", "usage-limit", (400, "Your credit balance is too low to access it"), {}),
        ("claude-code", "content-refused", (400, "Output blocked by content filtering policy"), {}),
        ("codex", "not-signed-in", (500, "Not asked."), {"signed_in": False}),
        ("codex", "not-signed-in", (401, "Expired."), {}),
        ("codex", "program-too-old", (500, "Not asked."), {"more_flags": "--newer"}),
        ("codex", "usage-limit", (429, "usage_limit_reached"), {}),
    ],
)
def test_each_cause_is_named_and_loses_nothing(kind, real, site, cause, reply, changes):
    site.say("s", "Hello.")
    ran = real(refusal(kind, *reply), **changes)
    assert (ran.status, json.loads(ran.out)["receipts"][0]["cause"]) == (1, cause), ran.err
    assert len(ran.requests) == (0 if changes else 1)
    assert site.run("consolidate", "s", "--dry-run", "--json").json["previews"][0]["turns"] == 1


@BOTH
def test_doctor_tries_the_program(kind, real, site):
    site.say("s", "The lighthouse.")
    ran = real([answer(kind, {"ok": True})], command=("doctor", "--json"))
    assert (json.loads(ran.out)["model"], "lighthouse" in ran.sent) == ("answers", False)


@pytest.fixture
def stand_in(tmp_path, monkeypatch):
    """Puts a Python script on an otherwise empty PATH."""
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))

    def install(name, code):
        write(tmp_path / "bin" / name, f"#!{sys.executable} -IS\n{code}").chmod(0o755)

    return install


def test_the_nearer_of_via_and_an_endpoint_wins(site, stand_in, monkeypatch, tmp_path):
    site.say("s", "Hello.")
    assert agents_on_path() == []
    assert "not on the PATH" in site.run("consolidate", "s", "--yes", "--via", "codex").err
    stand_in("claude", "import sys; sys.exit(sys.argv[-1][-40:])")
    assert agents_on_path() == ["claude-code"]
    config = write(tmp_path / "config.toml", 'via = "claude-code"\nmodel = "small"')
    monkeypatch.setenv("COLDSNAP_CONFIG", str(config))
    assert "--model=small" in site.run("consolidate", "s", "--yes").err
    endpoint = ("--base-url", "http://127.0.0.1:9/v1")
    assert "name is missing" in site.run("consolidate", "s", "--yes", *endpoint).err
    config.write_text('base-url = "http://127.0.0.1:9/v1"\nmodel = "small"\nextra-body = "{}"')
    said = site.run("consolidate", "s", "--yes", "--via", "claude-code").err
    assert ("`claude` ended with status 1" in said, "small" in said) == (True, False)
    for wrong in endpoint, ("--max-output-tokens", "9"):
        assert site.consolidate("s", "--via", "claude-code", *wrong).status == 2


@pytest.mark.anyio
async def test_claude_code_is_told_to_keep_old_sessions(stand_in):
    """The real program takes 12 s to begin deleting them."""
    stand_in("claude", "import sys; sys.exit(sys.argv[sys.argv.index('--settings') + 1])")
    with pytest.raises(ModelError, match='"cleanupPeriodDays": 36500'):
        await ClaudeCodeModel().complete(REQUEST)


@pytest.mark.anyio
async def test_a_token_in_codexs_settings_is_not_passed_on(stand_in, scratch_home):
    stand_in("codex", "raise SystemExit('It was run.')")
    settings = f'model_provider="p"\nmodel_providers.p.experimental_bearer_token="{PRIVATE}"'
    for text, said in (settings, "use `env_key`"), ("model = ", "cannot be read"):
        write(scratch_home / ".codex/config.toml", text)
        with pytest.raises(ModelError, match=said) as failure:
            await CodexModel().complete(REQUEST)
        assert PRIVATE not in str(failure.value)


@pytest.mark.anyio
async def test_a_program_that_does_not_read_a_long_prompt_still_says_why(stand_in):
    stand_in("claude", "raise SystemExit(\"error: unknown option '--safe-mode'\")")
    with pytest.raises(ModelError, match="--safe-mode") as failure:
        await ClaudeCodeModel().complete(REQUEST.model_copy(update={"data": "x" * (1 << 20)}))
    assert (failure.value.cause, failure.value.billed) == ("program-too-old", False)


@pytest.mark.anyio
async def test_a_child_in_a_session_of_its_own_is_killed_too(stand_in, tmp_path, anyio_backend):
    note = tmp_path / "pid"
    stand_in(
        "claude",
        "import os, time\nif not os.fork():\n    os.setsid()\n"
        f"    os.symlink(str(os.getpid()), {str(note)!r})\ntime.sleep(60)",
    )

    async def child():
        while not note.is_symlink():  # noqa: ASYNC110 - another process makes it
            await anyio.sleep(0.01)
        return psutil.Process(int(os.readlink(note)))

    if anyio_backend == "asyncio":
        task = asyncio.create_task(ClaudeCodeModel().complete(REQUEST))
        process = await child()
        task.cancel()
        with pytest.raises(asyncio.CancelledError):
            await task
    else:
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(ClaudeCodeModel().complete, REQUEST)
            process = await child()
            tasks.cancel_scope.cancel()
    with anyio.fail_after(10), suppress(psutil.NoSuchProcess):
        while process.status() != psutil.STATUS_ZOMBIE:  # noqa: ASYNC110
            await anyio.sleep(0.01)
    with pytest.raises(ModelError, match="did not answer") as failure:
        await ClaudeCodeModel(timeout=0.1).complete(REQUEST)
    assert failure.value.cause == "timed-out"
