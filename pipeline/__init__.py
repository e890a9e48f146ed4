"""The coordinator, the catalog and the freeze."""

from coldsnap.pipeline.api import Pipeline, SessionCatalog, SessionConsolidator, open_pipeline
from coldsnap.pipeline.sources import CombinedSources
from coldsnap.ports.results import UnavailableSource
from coldsnap.ports.sources import Source

__all__ = [
    "CombinedSources",
    "Pipeline",
    "SessionCatalog",
    "SessionConsolidator",
    "Source",
    "UnavailableSource",
    "open_pipeline",
]
