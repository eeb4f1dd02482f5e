"""What an update costs beside a refit, and what it loses over a month of daily ones."""

import logging
from copy import copy

import numpy as np
import pandas as pd
from common import data_file, heading, line

import fastcf
from fastcf import ALS, EASE, Trending
from fastcf.bench.workloads import duration, timed

DAYS = 30


def replay(model: fastcf.Recommender, orders: pd.DataFrame) -> list[str]:
    """Each day, lists for that day's known customers; then the day's orders are added."""
    days = orders.InvoiceDate.dt.normalize()
    first = days.max() - pd.Timedelta(days=DAYS - 1)
    updated, scores, offered = copy(model).fit(orders[days < first]), [], 0
    for day in days[days >= first].unique():
        so_far = fastcf.read(orders[days < day])
        both = updated, copy(model).fit(so_far)
        found = [fastcf.evaluate_users(each, orders[days == day]).query("known").ndcg for each in both]
        scores.append(np.column_stack(found))
        lists = updated.recommend().to_frame()
        offered += len(lists.merge(so_far.to_frame(), on=["user", "item"]))
        updated.update(orders[days == day])
    ours, theirs = np.vstack(scores).mean(axis=0)
    return [f"{ours:.4f}", f"{theirs:.4f}", f"{ours / theirs - 1:+.1%}", str(offered)]


def cost(model: fastcf.Recommender, old: fastcf.Ratings, new: fastcf.Ratings) -> list[str]:
    refit = timed(lambda: model.fit(old), 1)[0]
    update = timed(lambda: copy(model).update(new), 3, warm=True)[0]
    return [duration(refit), duration(update), f"{update / refit:.0%}"]


def main() -> None:
    logging.getLogger("fastcf").setLevel(logging.ERROR)
    orders = pd.read_csv(data_file("Online Retail"), parse_dates=["InvoiceDate"]).dropna(subset="CustomerID")
    print(heading("Online Retail, nDCG@10", "Daily update", "Daily refit", "Difference", "Owned items offered"))
    for model in (EASE(), Trending(EASE()), *(ALS(random_state=seed) for seed in range(4))):
        print(line([f"`{model}`", *replay(model, orders)]), flush=True)
    print(heading("10M generated ratings, and 10,000 more", "Refit", "Update", "Share"))
    for users, items in ((70_000, 10_000), (500_000, 300_000)):
        old, new = fastcf.split(fastcf.generate(users, items, 10_010_000), 10_000)
        for model in (EASE(), ALS()):
            print(line([f"`{model}`, {users:,} users and {items:,} items", *cost(model, old, new)]), flush=True)


if __name__ == "__main__":
    main()
