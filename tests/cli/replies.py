from tests.consolidation.endpoint import completion

# What a working model answers when `init` or `doctor` tries the endpoint.
CONFIRMS = completion('{"ok": true}', tool="confirm")
