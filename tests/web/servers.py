"""Real servers on loopback: the command, and a Host on trio that mounts the page."""

import os
import socket
import subprocess
from contextlib import asynccontextmanager, contextmanager
from functools import partial

import anyio
from anyio.from_thread import start_blocking_portal
from hypercorn.config import Config
from hypercorn.trio import serve
from starlette.applications import Starlette
from starlette.datastructures import MutableHeaders
from starlette.routing import Mount

from coldsnap import turn_events
from tests.commands import COMMAND
from tests.dsh.homes import numbered
from tests.web.sites import open_site


def said(text, start=0):
    return numbered(turn_events(user=text, assistant="Noted."), start)


@contextmanager
def command(*arguments):
    """The running process, with the `url` that it printed, its `base` and its `token`."""
    environment = {k: v for k, v in os.environ.items() if not k.startswith("COLDSNAP_")}
    environment.pop("PYTHONUNBUFFERED", None)
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen([*COMMAND, *map(str, arguments)], env=environment, **pipes) as process:
        try:
            process.url = process.stdout.readline().strip()
            assert process.url, process.stderr.read()
            process.base, _, process.token = process.url.partition("?token=")
            yield process
        finally:
            process.kill()


def serving(home, model=None):
    options = ["--base-url", model.url, "--model", "scripted"] if model else []
    return command("serve", "--source", home.path, "--port", 0, "--quiet-for", 0, *options)


@contextmanager
def reserved_port():
    """Bound but not listening, so that one Host after another can have it."""
    with socket.socket() as holder:
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        holder.bind(("127.0.0.1", 0))
        yield holder.getsockname()[1]


def _with_files_cached(app):
    """Fetching and compiling the scripts would be most of each test."""

    async def cached(scope, receive, send):
        async def reply(message):
            if message["type"] == "http.response.start" and "/static/" in scope["path"]:
                MutableHeaders(scope=message)["cache-control"] = "max-age=3600, immutable"
            await send(message)

        await app(scope, receive, reply)

    return cached


@asynccontextmanager
async def _mounted(port, sources, options):
    listener = socket.create_server(("127.0.0.1", port))
    config, stop = Config(), anyio.Event()
    config.bind, config.errorlog, config.graceful_timeout = [f"fd://{listener.detach()}"], None, 0
    async with open_site(*sources) as site, anyio.create_task_group() as tasks:
        site.url = f"http://127.0.0.1:{port}/admin/memory"
        site.stop, site.mount = stop.set, Mount("/admin/memory", site.app(**options))
        app = _with_files_cached(Starlette(routes=[site.mount]))
        site.stopped = anyio.Event()

        async def run(task_status):
            await serve(app, config, shutdown_trigger=stop.wait, task_status=task_status)
            site.stopped.set()

        await tasks.start(run)
        yield site
        stop.set()


@contextmanager
def mounted(port, *sources, **options):
    """The Site, with its `url`. `site.do(function)` runs that in the Host's loop."""
    with start_blocking_portal("trio") as portal:
        with portal.wrap_async_context_manager(_mounted(port, sources, options)) as site:
            site.entered = portal.wrap_async_context_manager
            site.do = lambda function, *args, **kw: portal.call(partial(function, *args, **kw))
            yield site
