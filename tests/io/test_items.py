"""Item tables: how each column is used, and what happens to awkward ones."""

import numpy as np
import pandas as pd
import polars as pl
import pytest

import fastcf

PRODUCTS = pd.DataFrame(
    {
        "price": [3.5, 20, 7, np.nan],
        "product_id": [10, 11, 12, 13],
        "title": ["Red wool hat", "Blue wool hat, large", "Tea pot", None],
        "genres": ["Hats|Winter", "Hats", "Kitchen", "Kitchen|Winter"],
        "link": [f"https://shop.example/{at}" for at in range(4)],
        "embedding": [[0.5, 1.0], [0.25, -1.0], None, [0.0, 2.0]],
    }
)
USES = {"embedding": "vectors", "price": "rules", "title": "text", "genres": "categories", "link": "rules"}
LOG = pd.DataFrame({"user": [1, 1, 2, 2, 3], "item": [10, 11, 10, 12, 99]})


def cells(table):
    return {name: column.to_pylist() for name, column in table.cells.items()}


def saved_as(kind, folder):
    path = folder / f"items.{kind}"
    match kind:
        case "csv":
            PRODUCTS.to_csv(path)  # with pandas' row numbers
        case "tsv":
            PRODUCTS.to_csv(path, sep="\t", index=False, na_rep="NA", encoding="utf-8-sig", lineterminator="\r\n")
        case "parquet":
            PRODUCTS.set_index("product_id").to_parquet(path)
        case "jsonl":
            PRODUCTS.to_json(path, orient="records", lines=True)
        case "xlsx":
            PRODUCTS.to_excel(path, index=False)
        case "polars":
            return pl.from_pandas(PRODUCTS)
        case "pandas":
            return PRODUCTS
    return path


@pytest.mark.parametrize("kind", ["csv", "tsv", "parquet", "jsonl", "xlsx", "polars", "pandas"])
def test_every_format_gives_the_same_table(kind, tmp_path):
    table = fastcf.read_items(saved_as(kind, tmp_path))
    assert list(table.ids) == [10, 11, 12, 13] and table.uses == USES
    assert table.ids.labels.to_pylist() == ["Red wool hat", "Blue wool hat, large", "Tea pot", None]
    assert [price and float(price) for price in cells(table)["price"]] == [3.5, 20, 7, None]
    np.testing.assert_array_equal(table.vectors["embedding"], [[0.5, 1], [0.25, -1], [np.nan, np.nan], [0, 2]])
    assert "text = title; categories = genres; vectors = embedding; only for rules = price, link" in table.summary


def test_naming_columns_makes_only_those_features():
    table = fastcf.read_items(PRODUCTS.drop(columns="embedding"), categories="price", vectors=np.eye(4))
    assert table.uses == {"vectors": "vectors", "price": "categories"} | dict.fromkeys(
        ["title", "genres", "link"], "rules"
    )
    assert table.ids.name(0) == "Red wool hat"
    spread = fastcf.read_items(pd.DataFrame({"id": [2, 1], "x": [1, 2], "y": [3, 4]}), vectors=["x", "y"])
    assert spread.vectors["vectors"].tolist() == [[2, 4], [1, 3]]


def test_repeated_ids_get_their_commonest_text_and_all_their_categories():
    rows = {"id": [1, 1, 1, 2, None], "name": ["a b c d", "oops", "a b c d", "e f g h", "x"], "tag": [*"pqpqp"]}
    table = fastcf.read_items(pd.DataFrame(rows), "name", "tag")
    assert cells(table) == {"name": ["a b c d", "e f g h"], "tag": ["p|q", "q"]}
    assert "Skipped 1 row with no id. Merged the rows of 1 item" in table.summary


def test_lists_of_categories_survive_a_csv_file(tmp_path):
    frame = pd.DataFrame({"id": [1, 2, 3], "tags": [["red", "dark blue"], ["red"], []]})
    frame.to_csv(tmp_path / "t.csv", index=False)
    for source in (frame, tmp_path / "t.csv"):
        table = fastcf.read_items(source)
        assert cells(table) == {"tags": ["red|dark blue", "red", None]} and table.uses == {"tags": "categories"}


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        ({"embedding": [[1.0], [1.0, 2], [1.0], [1.0]]}, {}, "row 1 has 1 numbers, and row 2 has 2"),
        ({"embedding": [[1.0, 2], [1.0, np.nan], [1.0, 2], [1.0, 2]]}, {}, "item 11 holds NaN"),
        ({"embedding": ["[0.1 0.2 ... 0.3]"] * 4}, {}, "cut short"),
        ({"product_id": [10, 10, 12, 13]}, {}, "item 10 has two different vectors"),
        ({"product_id": None}, {}, "no row has an id"),
        ({}, {"text": "titel"}, "`text` names the column 'titel'"),
        ({}, {"vectors": "title"}, "must hold lists of numbers"),
        ({}, {"vectors": np.eye(3)}, "3 `vectors` for the table's 4 rows"),
    ],
)
def test_a_table_that_cannot_be_used_is_refused(change, options, message):
    with pytest.raises(fastcf.InputError, match=message):
        fastcf.read_items(PRODUCTS.assign(**change), **options)


def test_the_summary_counts_items_that_only_one_side_has():
    model = fastcf.fit(LOG, PRODUCTS.assign(product_id=PRODUCTS.product_id.astype(float).astype(str)))
    assert "Described items with no ratings: 1. Rated items with no description: 1." in model.summary
    assert list(model.items) == [10, 11, 12, 13, 99]
    with pytest.raises(fastcf.InputError, match="shares no id"):
        fastcf.fit(LOG, PRODUCTS.assign(product_id=[*"abcd"]))


def test_columns_of_the_log_describe_its_items_and_those_of_updates(tmp_path):
    log = pd.DataFrame({"customer": [1, 1, 2], "sku": [*"aba"], "what": ["red hat", "blue hat", "red hat"]})
    log.to_csv(tmp_path / "log.csv", index=False)
    for model in (fastcf.fit(log, "what"), fastcf.fit(fastcf.read(tmp_path / "log.csv", items=["what"]))):
        model.save(tmp_path / "m.npz")
        updated = fastcf.load(tmp_path / "m.npz").update(pd.DataFrame({"customer": [3], "sku": "c", "what": "tea pot"}))
        assert cells(updated.fitted.ratings.item_table) == {"what": ["red hat", "blue hat", "tea pot"]}
    assert "customer" not in fastcf.read_items(log).uses


def test_a_german_shop_s_returns_and_prices_are_understood(read):
    log = "Datum;Kunde;Artikel;Menge;Filiale\n13.01.2024;K1;A;1;x\n14.01.2024;K1;A;-1;x\n14.01.2024;K1;B;1;x\n"
    log += "15.01.2024;K2;C;1;x\n15.01.2024;K2;D;1;x\n"
    ratings = read(log, user_col="Kunde", item_col="Artikel")
    assert len(ratings) == 3 and ratings.times is not None and "Did not use" not in str(ratings.summary)
    assert "Did not use Zahl, Filiale" in str(read(log.replace("Menge", "Zahl"), user_col=2, item_col=3).summary)
    model = fastcf.Popular().fit(ratings, items=pd.DataFrame({"id": ["C", "D"], "Preis": ["4,50", "1.020,00"]}))
    assert [item for item, _ in model.recommend("K1", where={"Preis": "<20"}).to_list()] == ["C"]
