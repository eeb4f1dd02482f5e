"""The recommenders.

A model holds arguments, and its `build` returns a scorer (`scorers`). `base.Recommender` adds ids, filters and
saving, and `fitted` the fallbacks. A new model is one file here, and a row of `catalog.MODELS`.
"""
