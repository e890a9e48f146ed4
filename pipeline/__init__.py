"""The coordinator, the catalog and the freeze."""

from coldsnap.pipeline.api import Pipeline, SessionCatalog, SessionConsolidator, open_pipeline

__all__ = ["Pipeline", "SessionCatalog", "SessionConsolidator", "open_pipeline"]
