"""The recommenders.

A model holds arguments, and its `build` returns a scorer (`scorers`). `base.Recommender` adds ids, filters and
saving, and `fitted` the fallbacks. A new model is one file here, a row of `catalog.MODELS`, and its name in
`fastcf/__init__.py`.
"""
