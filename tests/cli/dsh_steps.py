"""Run by DSH's Python, offline. Prints, for each step, what its model was sent.

usage: dsh_steps.py DSH_HOME STEPS
"""

import json
import sys
import time

from dsh_host import start_host
from mock_model import MockModel


def is_done(step, requests):
    if "tool" in step:  # It starts a subagent.
        return any(r["headers"]["x-deepseek-harness-session-id"] != step["id"] for r in requests)
    return step.get("until", "") in json.dumps(requests)


if __name__ == "__main__":
    home, steps = sys.argv[1:]
    model, sent = MockModel().start(), []
    steps = json.loads(steps)
    with start_host(home, steps[0]["cwd"], model) as host:
        for step in steps:
            before, deadline = len(model.requests), time.monotonic() + 30
            if "tool" in step:
                model.queues[step["id"]] = [{"tools": [step["tool"]]}]
            if "cd" in step:
                host.start_session(step["id"]).set_working_directory(step["cd"])
            if "command" in step:
                host.ask("command", id=step["id"], line=step["command"])
            else:
                host.run(step["say"], session_id=step["id"])
            while not is_done(step, model.requests[before:]):
                assert time.monotonic() < deadline, step
                time.sleep(1)  # Each turn competes with what it waits for.
                host.run("Go on.", session_id=step["id"])
            sent.append([request["body"] for request in model.requests[before:]])
    print(json.dumps(sent))
