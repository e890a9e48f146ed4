"""What is kept about each review and each write: phases, stored form and locks. Internal.

It lies below both `memory` and `consolidation`, because an undo or a recovery moves a review to
its next phase without a pipeline or a model.
"""
