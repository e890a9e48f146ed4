"""Run by DSH's Python, offline: one turn of a new Session. Prints what its model was sent.

usage: dsh_turn.py TOOLS DSH_HOME CWD SESSION_ID TEXT
"""

import json
import sys

if __name__ == "__main__":
    tools, home, cwd, session_id, text = sys.argv[1:]
    sys.path.insert(0, tools)
    from dsh_host import isolate, start_host
    from mock_model import MockModel

    isolate()
    model = MockModel().start()
    with start_host(home, cwd, model) as host:
        host.run(text, session_id=session_id)
    print(json.dumps([request["body"] for request in model.requests]))
