"""What fitting yields: immutable arrays that score items for queries. `base.Scorer` has the contract."""
