"""Memory as Markdown files, in the layout of the dsh-memory plugin, and its reviews."""

from coldsnap.adapters.markdown.reviews import MarkdownReviews
from coldsnap.adapters.markdown.store import MarkdownMemory

__all__ = ["MarkdownMemory", "MarkdownReviews"]
