"""A shop's jobs on the command line: item tables, rules, new products and the report."""

import io
import json
import re

import pandas as pd
import pytest
from support import topic_shop

import fastcf

LOG, TABLE = topic_shop()
NEW = sorted(set(TABLE.item) - set(LOG.item))


@pytest.fixture
def shop(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    LOG.merge(TABLE[["item", "name"]]).to_csv("log.csv", index=False)
    TABLE.to_csv("items.csv", index=False)

    def run(line, *more, status=0):
        found, out, err = cli(*line.split(), *more)
        assert found == status, err
        return out if status == 0 else err

    return run


def table(text):
    return pd.read_csv(io.StringIO(text))


def test_flags_give_what_python_does(shop):
    model = fastcf.EASE().fit(LOG, items=fastcf.read_items(TABLE, "name", "tags"))
    rules = {"where": {"price": "<25", "tags": ["a", "b"]}, "max_per": {"topic": 2}, "diversity": 0.4, "new_items": 1}
    flags = "--where price<25 --where tags=a --where tags=b --max-per topic=2 --diversity 0.4 --new-items 1"
    shop("fit log.csv --model ease --items items.csv --text name --categories tags -o m.npz")
    for line, expected in [
        (f"recommend m.npz {flags}", model.recommend(**rules)),
        (f"sim m.npz {flags}", model.similar_items(**rules)),
        ("sim log.csv --model ease --items items.csv --text name --categories tags", model.similar_items()),
        ("recommend m.npz --for-item 3 --for-item 4", model.recommend_users([3, 4])),
    ]:
        pd.testing.assert_frame_equal(table(shop(line)), expected.to_frame(), check_dtype=False, atol=1e-6)


def test_new_products_join_a_saved_model(shop):
    shop("fit log.csv --items name --drop-items 1,2 -o m.npz")
    shop("update m.npz --items items.csv")
    assert set(table(shop("recommend m.npz -n 99 --include-seen")).item) == set(TABLE.item) - {1, 2}
    assert "items.csv" in shop("fit log.csv --items items.csv -o items.csv", status=2)


def test_eval_and_tune_measure_new_items(shop):
    ease, baseline = json.loads(shop("eval log.csv --items items.csv --split items --json -n 3"))
    assert ease["ndcg"] > 0.5 and baseline["ndcg"] == 0
    assert "give --items" in shop("eval log.csv --split items", status=2)
    assert "--items items.csv" in shop("tune log.csv --items items.csv --split items --trials 2")


@pytest.mark.parametrize(
    "options", ["--diversity 0.3", "--split sessions --include-seen", "--feedback explicit", "--split kfold -n 5,10"]
)
def test_the_report_stands_alone_and_keeps_users_text_as_text(shop, options):
    log = LOG.assign(user="<i>" + LOG.user.astype(str), rating=3 + LOG.index % 3)
    log.to_csv("log.csv", index=False)
    TABLE.assign(name="<script>alert('{{ 1 }}')</script> " + TABLE.name).to_csv("items.csv", index=False)
    results = json.loads(shop(f"eval log.csv --items items.csv --model als --json --report r.html {options}"))
    with open("r.html", encoding="utf-8") as file:
        page = file.read()
    assert not re.search(r"<script|<i>|<link|src=|href=|url\(", page) and page.count("&lt;script&gt;") > 20
    score = next(results[0][key] for key in ("mae", "hit_rate", "hit_rate@5") if key in results[0])
    assert re.search(r'class="verdict">.*?<b>(.*?)</b>', page, re.DOTALL)[1] in (f"{score:.0%}", f"{score:.2f}")
    assert page.count('class="user"') == 6
