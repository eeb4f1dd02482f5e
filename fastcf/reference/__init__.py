"""Reference implementations in plain NumPy. They are slow and simple, and share no code with what they check.

Ratings are a dense float array with NaN where there is no rating.
"""

from fastcf.reference.metrics import baseline, cooccurrence, cosine, dense, neighbors, pearson, similarity, top_k
from fastcf.reference.models import (
    als_loss,
    als_update,
    bpmf_posterior,
    bpmf_predictions,
    ease_weights,
    feature_weights,
    follow_counts,
    item_knn_scores,
    knn_predictions,
    next_item_scores,
    reranked,
    token_features,
    trend_scores,
    user_knn_scores,
    ust_similarities,
)
from fastcf.reference.transfer import (
    cmf_scores,
    cst_factors,
    cst_loss,
    principal_coordinates,
    rmgm_log_likelihood,
    rmgm_step,
)

__all__ = [
    "als_loss",
    "als_update",
    "baseline",
    "bpmf_posterior",
    "bpmf_predictions",
    "cmf_scores",
    "cooccurrence",
    "cosine",
    "cst_factors",
    "cst_loss",
    "dense",
    "ease_weights",
    "feature_weights",
    "follow_counts",
    "item_knn_scores",
    "knn_predictions",
    "neighbors",
    "next_item_scores",
    "pearson",
    "principal_coordinates",
    "reranked",
    "rmgm_log_likelihood",
    "rmgm_step",
    "similarity",
    "token_features",
    "top_k",
    "trend_scores",
    "user_knn_scores",
    "ust_similarities",
]
