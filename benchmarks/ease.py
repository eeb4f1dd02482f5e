"""Fitting EASE, by fastcf and by the peers."""

import logging
from functools import partial
from typing import Any

import numpy as np
from harness import Case, Work, no_worse
from recommenders import binary_train, held_out_ndcg
from shapes import matrix

import fastcf

_REGULARIZATION = 500.0


def our_dense(threads: int) -> Work:
    """Steck's EASE, which is what irspack fits."""
    X = binary_train("ML-1M")
    model = fastcf.EASE(X.shape[1], _REGULARIZATION, dropout=0, user_discount=0, n_jobs=threads)
    return partial(model.fit, X), lambda _: fastcf.evaluate(model, matrix("ML-1M, test").sign())["ndcg"]


def irspack_dense(threads: int) -> Work:
    from irspack import DenseSLIMRecommender

    X = binary_train("ML-1M")
    return (
        lambda: DenseSLIMRecommender(X, reg=_REGULARIZATION).learn(),
        lambda model: held_out_ndcg("ML-1M", model.get_score),
    )


def our_sparse(threads: int) -> Work:
    model = fastcf.EASE(n_jobs=threads)
    return partial(model.fit, binary_train("Gowalla")), lambda _: fastcf.evaluate(model, matrix("Gowalla, test"))[
        "ndcg"
    ]


def sansa_sparse(threads: int) -> Work:
    import sansa

    logging.disable(logging.INFO)
    X = binary_train("Gowalla")
    factorizer = sansa.ICFGramianFactorizerConfig(factorization_shift_step=1e-3, factorization_shift_multiplier=2.0)
    config = sansa.SANSAConfig(20.0, 5e-4, factorizer, sansa.UMRUnitLowerTriangleInverterConfig(1, 5))

    def quality(model: Any) -> float:
        return held_out_ndcg("Gowalla", lambda users: model.forward(X[np.asarray(users)]).toarray())

    return lambda: sansa.SANSA(config).fit(X), quality


CASES = [
    Case("Dense EASE, ML-1M", our_dense, {"irspack": irspack_dense}, no_worse),
    Case("Default EASE, Gowalla", our_sparse, {"SANSA": sansa_sparse}, no_worse),
]
