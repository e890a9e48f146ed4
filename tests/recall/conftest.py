from tests.consolidation.conftest import any_site, endpoint, site

__all__ = ["any_site", "endpoint", "site"]
