"""Varied lists, the cost of rules, and pair rules beside mlxtend: `python benchmarks/shop.py`."""

import numpy as np
import pandas as pd
from common import data_file, heading, line, real
from sklearn.feature_extraction.text import TfidfVectorizer

import fastcf
from fastcf.bench.workloads import duration, timed

_TWIN_COSINE = 0.5
_LEAST_BASKETS = 100


def variety() -> None:
    """A near-twin has a description with a TF-IDF cosine above 0.5 to that of an earlier item in its list."""
    train, test = fastcf.split(fastcf.read(data_file("Online Retail"), items="Description"), 0.1, method="time")
    rows = TfidfVectorizer().fit_transform(label or "" for label in train.items.labels.to_pylist())
    is_twin = (rows @ rows.T).toarray() > _TWIN_COSINE
    print(heading("Online Retail: nDCG@10 (near-twins in a list)", *(levels := (0, 0.2, 0.4, 0.6))))
    for name, model in (("`EASE()`", fastcf.EASE().fit(train)), ("The default, with its trend", fastcf.fit(train))):
        cells = []
        for diversity in levels:
            lists = model.recommend(diversity=diversity).indices[train.matrix.row_counts > 0]
            twins = np.tril(is_twin[lists[:, :, None], lists[:, None, :]], -1).any(axis=2).sum(axis=1).mean()
            cells.append(f"{fastcf.evaluate(model, test, diversity=diversity)['known_ndcg']:.4f} ({twins:.2f})")
        print(line([name, *cells]), flush=True)


def rules() -> None:
    """Lists for every user from the default model."""
    films = fastcf.read_items(data_file("ml-1m/movies.dat"), encoding="latin-1")
    shop = fastcf.read(data_file("Online Retail"), items="Description").item_table
    products = pd.DataFrame({"id": shop.ids[:], "name": shop.ids.labels.to_pylist()})
    products["kind"] = products.name.str.split().str[-1]
    print(heading("Lists for everyone", "Plain", "`where`", "`max_per`", "`diversity=0.4`", "With no table"))
    for name, table, column, value in (("ML-1M", films, "3", "Comedy"), ("Online Retail", products, "kind", "BAG")):
        model, bare = fastcf.fit(real(name), table), fastcf.fit(real(name))
        plain, cells = timed(model.recommend, 1)[0], []
        for each in ({"where": {column: value}}, {"max_per": {column: 3}}, {"diversity": 0.4}):
            cells.append(timed(lambda model=model, each=each: model.recommend(**each), 1)[0] / plain)
        cells.append(timed(lambda bare=bare: bare.recommend(diversity=0.4), 1)[0] / timed(bare.recommend, 1)[0])
        print(line([name, duration(plain), *(f"{ratio:.1f}x" for ratio in cells)]), flush=True)


def pair_rules() -> None:
    """Every rule between two items that share 100 baskets, from the matrix of baskets to a table."""
    from mlxtend.frequent_patterns import apriori, association_rules, fpgrowth

    baskets = fastcf.read(data_file("Online Retail"), user_col="InvoiceNo").to_sparse()
    baskets = baskets[baskets.getnnz(axis=1) > 0]
    frame, share = pd.DataFrame(baskets.toarray() > 0), (_LEAST_BASKETS - 0.5) / baskets.shape[0]
    seconds, ours = timed(lambda: fastcf.similarity(baskets, "lift", k=500, min_support=_LEAST_BASKETS).to_frame(), 1)
    print(heading("Pair rules", "Time", "Rules"))
    print(line(["fastcf", duration(seconds), f"{len(ours):,}"]))
    for name, find in (
        ("apriori", lambda *given, **more: apriori(*given, **more, low_memory=True)),
        ("fpgrowth", fpgrowth),
    ):
        their_seconds, theirs = timed(
            lambda find=find: association_rules(find(frame, share, max_len=2), min_threshold=0), 0
        )
        theirs = theirs.assign(item=theirs.antecedents.map(min), neighbor=theirs.consequents.map(min))
        theirs["support"] *= baskets.shape[0]
        columns = ["item", "neighbor", "support", "confidence", "lift"]
        np.testing.assert_allclose(*(each[columns].sort_values(columns[:2]).to_numpy(float) for each in (ours, theirs)))
        print(
            line([f"mlxtend's {name}", f"{duration(their_seconds)} ({their_seconds / seconds:.0f}x)", "the same"]),
            flush=True,
        )


if __name__ == "__main__":
    variety()
    rules()
    pair_rules()
