"""LightFM on new items, for features.py: `python lightfm_peer.py FOLDER THREADS`. It needs `lightfm-next`, not fastcf.

The folder has train.npz and items.csv. This writes every user's score for each item to scores.npy, and prints the
seconds from the items' text to the fitted model.
"""

import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd
from lightfm import LightFM
from scipy import sparse
from sklearn.feature_extraction.text import TfidfVectorizer

folder = Path(sys.argv[1])
train, texts = sparse.load_npz(folder / "train.npz"), pd.read_csv(folder / "items.csv").text.fillna("")
known = np.flatnonzero(train.getnnz(axis=0))  # so that no new item is drawn as a negative example
start = time.perf_counter()
features = TfidfVectorizer(sublinear_tf=True, min_df=2).fit_transform(texts)
model = LightFM(no_components=128, loss="warp", random_state=0)
model.fit(train[:, known], item_features=features[known], epochs=30, num_threads=int(sys.argv[2]))
seconds = time.perf_counter() - start
biases, factors = model.get_item_representations(features)
np.save(folder / "scores.npy", model.user_embeddings @ factors.T + biases)
print(seconds)
