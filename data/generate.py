"""Write the sample files in this folder: `python data/generate.py`. All that they hold is invented."""

from pathlib import Path

import numpy as np
import pandas as pd

import fastcf

FOLDER = Path(__file__).parent
# For each department: the day of the year when it sells best, and its sets of products that go together.
DEPARTMENTS = {
    "kitchen": (None, ["teapot, tea cup, saucer, milk jug", "mixing bowl, cake tin, apron, oven glove"]),
    "garden": (150, ["watering can, plant pot, trowel, seed tray", "picnic basket, picnic rug, flask, parasol"]),
    "bathroom": (None, ["bath towel, hand towel, bath mat, soap dish"]),
    "stationery": (250, ["notebook, fountain pen, pencil case, diary"]),
    "living room": (320, ["cushion, blanket, table lamp, candle holder"]),
    "christmas": (345, ["tree bauble, stocking, advent calendar, gift wrap"]),
}
STYLES = "Red spotted", "Blue striped", "Woodland", "Vintage rose"
NEW_PRODUCTS = [
    ("K101", "Woodland tea caddy", "kitchen", 9.5),
    ("K102", "Red spotted cake stand", "kitchen", 18.0),
    ("G101", "Blue striped picnic plate", "garden", 4.5),
    ("B101", "Vintage rose bath robe", "bathroom", 32.0),
]
SUPPLIER_NAMES = [
    "TEAPOT, RED-SPOTTED",
    "Wodland watering can (5 l)",
    "Blue stripe bath towels",
    "Lawn mower, electric",
    "vintage rose  note book",
]
START = pd.Timestamp("2025-01-01")
rng = np.random.default_rng(0)


def catalogue() -> pd.DataFrame:
    rows = [
        (department, f"{style} {kind}", style, kinds, peak)
        for department, (peak, sets) in DEPARTMENTS.items()
        for kinds in sets
        for kind in kinds.split(", ")
        for style in STYLES
    ]
    products = pd.DataFrame(rows, columns=["department", "name", "style", "set", "peak"])
    products["sku"] = [f"{department[0].upper()}{at:03}" for at, department in enumerate(products.department, 1)]
    return products.assign(price=np.repeat(rng.integers(6, 60, len(rows) // len(STYLES)) / 2, len(STYLES)))


def chances(products: pd.DataFrame, day: int, style: str, department: str) -> np.ndarray:
    """How likely a customer with this favourite style and department is to pick each product on this day."""
    season = np.exp(-(((day - products.peak) / 35) ** 2)).fillna(0.25) + 0.03
    weights = season * np.where(products["style"] == style, 8, 1) * np.where(products.department == department, 4, 1)
    return (weights / weights.sum()).to_numpy()


def companion(products: pd.DataFrame, product: int) -> int:
    """A product of the same set, and most often of the same style."""
    own = products.iloc[product]
    weights = (products["set"] == own["set"]) * np.where(products["style"] == own["style"], 12, 1)
    return rng.choice(len(products), p=weights / weights.sum())


def orders(products: pd.DataFrame) -> pd.DataFrame:
    tastes = [(rng.choice(STYLES), rng.choice(list(DEPARTMENTS))) for _ in range(500)]
    rows = []
    for order, day in enumerate(np.sort(rng.uniform(0, 335, 1600)), 50001):
        customer, date = rng.integers(len(tastes)), (START + pd.Timedelta(days=day)).floor("min")
        first = rng.choice(len(products), p=chances(products, int(day), *tastes[customer]))
        basket = dict.fromkeys([first, *(companion(products, first) for _ in range(rng.integers(4)))])
        skus = [*products.sku[list(basket)], *(["POST"] if rng.random() < 0.5 else [])]
        rows += [(order, 1001 + customer, sku, 1, date) for sku in skus]
        if rng.random() < 0.02:  # a return
            rows.append((order, 1001 + customer, skus[0], -1, date))
    return pd.DataFrame(rows, columns=["order_id", "customer_id", "sku", "quantity", "date"])


def clicks(products: pd.DataFrame) -> pd.DataFrame:
    rows = []
    for session in range(1, 1001):
        time, seen = START + pd.Timedelta(minutes=40 * session), [rng.integers(len(products))]
        for _ in range(rng.integers(1, 6)):
            seen.append(companion(products, seen[-1]))
        events = [(product, "view") for product in seen]
        if session % 4 == 0:
            events += [(seen[-1], "cart"), (seen[-1], rng.choice(["purchase", "remove_from_cart"]))]
        for step, (product, kind) in enumerate(events):
            rows.append((session, products.sku[product], kind, time + pd.Timedelta(minutes=step)))
    return pd.DataFrame(rows, columns=["session_id", "sku", "event_type", "time"])


def tables() -> dict[str, pd.DataFrame]:
    demo, products = fastcf.demo(), catalogue()
    films = {name: cells.to_pylist() for name, cells in demo.item_table.cells.items()}
    log, columns = orders(products), ["sku", "name", "department", "price"]
    is_last_day = log.date.dt.date == log.date.max().date()
    return {
        "sample": demo.to_frame().query("user <= 300").drop(columns="user_label").astype({"rating": int}),
        "items": pd.DataFrame({"item": demo.item_table.ids[:], **films}),
        "shop/products": products[columns],
        "shop/new_products": pd.DataFrame(NEW_PRODUCTS, columns=columns),
        "shop/orders": log[~is_last_day],
        "shop/today": log[is_last_day],
        "shop/clicks": clicks(products),
        "shop/supplier": pd.DataFrame({"id": range(1, len(SUPPLIER_NAMES) + 1), "article": SUPPLIER_NAMES}),
    }


if __name__ == "__main__":
    for name, table in tables().items():
        table.rename(columns={"item_label": "title"}).to_csv(FOLDER / f"{name}.csv", index=False, lineterminator="\n")
