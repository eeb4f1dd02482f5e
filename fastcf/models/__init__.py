"""The recommenders. All share one contract, which `base.Recommender` holds."""
