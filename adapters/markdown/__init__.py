"""Memory as Markdown files, in the layout of the dsh-memory plugin."""

from coldsnap.adapters.markdown.store import MarkdownMemory

__all__ = ["MarkdownMemory"]
