"""What is kept beside memory: reviews, edits, forgettings, places and budgets. Internal.

It lies below both `memory` and `consolidation`, because an undo or a recovery moves a review to
its next phase without a pipeline or a model.
"""
