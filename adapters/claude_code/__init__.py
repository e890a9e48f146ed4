"""A Claude Code home as a source of Sessions and liveness. It is only ever read."""

from coldsnap.adapters.claude_code.home import ClaudeCodeHome

__all__ = ["ClaudeCodeHome"]
