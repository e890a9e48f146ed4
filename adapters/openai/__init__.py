"""A `Model` for any OpenAI-compatible chat-completions endpoint. Needs the `model` extra."""

from coldsnap.adapters.openai.model import OpenAIModel

__all__ = ["OpenAIModel"]
