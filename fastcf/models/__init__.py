"""The recommenders, with one file or folder for each algorithm.

A model holds its arguments, and its `build` method learns a scorer (see `scorers`). `base.Recommender` gives every
model the same public methods, and `serving` turns a scorer's scores into lists for ids. To add a model, write one file
here, add a row to `registry.MODELS`, and add its name to `fastcf/__init__.pyi`.
"""
