"""A scripted chat-completions endpoint on loopback."""

import json
import threading
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests.consolidation.host import obey


@dataclass
class Raw:
    status: int
    body: object = ""
    headers: dict = field(default_factory=dict)


HANG = object()


def completion(*arguments, tool="memory_review_propose", finish="tool_calls", **fields):
    calls = [{"type": "function", "function": {"name": tool, "arguments": a}} for a in arguments]
    message = {
        "role": "assistant",
        "content": None if calls else "Sure!",
        "tool_calls": calls or None,
    }
    return Raw(200, {"choices": [{"message": message, "finish_reason": finish}], **fields})


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        server = self.server
        raw = self.rfile.read(int(self.headers["content-length"]))
        server.bodies.append(raw)
        server.headers.append({name.lower(): value for name, value in self.headers.items()})
        step = server.script.pop(0) if server.script else obey
        if callable(step):
            step = step(json.loads(json.loads(raw)["messages"][1]["content"]))
        if step is HANG:
            with suppress(OSError):
                self.rfile.read(1)
            server.hung_up.set()
            return
        if not isinstance(step, Raw):
            text = step if isinstance(step, str) else json.dumps(step)
            step = completion(text, usage={"prompt_tokens": 100, "completion_tokens": 10})
        body = (step.body if isinstance(step.body, str) else json.dumps(step.body)).encode()
        with suppress(OSError):
            self.send_response(step.status)
            for name, value in {"Content-Length": len(body), **step.headers}.items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(body)

    def log_message(self, *args):
        pass


@contextmanager
def serve_model():
    """Each step of `.script` is arguments, a Raw, HANG, or a function that gives one."""
    with ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as server:
        server.script, server.bodies, server.headers = [], [], []
        server.hung_up = threading.Event()
        server.url = f"http://127.0.0.1:{server.server_port}/v1"
        thread = threading.Thread(target=server.serve_forever, args=(0.005,))
        thread.start()
        try:
            yield server
        finally:
            server.shutdown()
            thread.join()
