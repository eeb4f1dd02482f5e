"""Scorers hold what a model has learned, and turn it into scores for items. `base.Scorer` is their interface."""
