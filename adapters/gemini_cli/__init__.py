"""A Gemini CLI home as a source of Sessions and liveness. It is only ever read."""

from coldsnap.adapters.gemini_cli.home import GeminiCliHome

__all__ = ["GeminiCliHome"]
