"""`fastcf.match` and `fastcf match`."""

import re
from collections import Counter

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import assert_best, seeded

import fastcf

LEFT = ["Sony Turntable - PSLX350H", "Acme, Inc.", "Café Müller GmbH", "zzz", None]
RIGHT = ["cafe muller", "ACME Inc", "Bose speaker", "turntable SONY PS-LX350H"]


def plain_rows(names):
    def tfidf(documents):
        counts = pd.DataFrame(map(Counter, documents), index=range(len(documents))).fillna(0).to_numpy()
        weights = (1 + np.log(np.maximum(counts, 1))) * (counts > 0)
        return units(weights * (1 + np.log((1 + len(counts)) / (1 + (counts > 0).sum(axis=0)))))

    def units(rows):
        return rows / np.maximum(np.linalg.norm(rows, axis=1, keepdims=True), 1e-300)

    words = [re.findall(r"\w+", name.lower().replace("-", "")) for name in names]
    triples = [[f" {word} "[at : at + 3] for word in own for at in range(len(word))] for own in words]
    return units(np.hstack([tfidf(triples), 0.6 * tfidf(words)]))


@seeded(30)
@given(names=st.lists(st.text("abC -,", max_size=12), min_size=4, max_size=12))
def test_scores_are_the_cosines_of_letter_triples_and_words(names):
    rows = plain_rows(names)
    both, alone = fastcf.match(names[:2], names[2:], k=3), fastcf.match(names, k=3)
    assert_best(both.indices, both.scores, rows[:2] @ rows[2:].T)
    assert_best(alone.indices, alone.scores, np.where(np.eye(len(names)), np.nan, rows @ rows.T))


def test_a_list_has_positions_as_ids_and_no_match_is_an_empty_list():
    top = fastcf.match(LEFT, pd.Series(RIGHT), k=1, min_score=0.5)
    assert [[other for other, _ in top[row]] for row in range(5)] == [[3], [1], [0], [], []]
    assert top.to_frame().loc[1].tolist()[3:] == ["Acme, Inc.", "ACME Inc"]


def test_tables_give_their_ids_and_columns_may_be_chosen():
    left = pd.DataFrame(
        {"code": ["x", "y"], "vendor_id": ["b", "a"], "name": ["red hat", "tea pot"], "note": ["jam", "oil"]}
    )
    right = pd.DataFrame({"sku": [7, 5], "title": ["pot for tea", "hat, red"], "text": ["jam", "oil"]})
    assert [row[:2] for row in fastcf.match(left, right, k=1)] == [("a", 7), ("b", 5)]
    assert [row[:2] for row in fastcf.match(left, right, {"note": "text"}, k=1)] == [("a", 5), ("b", 7)]
    vectors = right.assign(embedding=[[1.0, 0], [0, 2.0]])
    assert fastcf.match(np.array([[0.1, 1.0]]), vectors, k=1).to_list() == [(5, pytest.approx(0.995, abs=1e-3))]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((pd.DataFrame({"id": [1, 1], "name": ["a", "b"]}),), "blank or repeated"),
        ((pd.DataFrame({"id": [1, 2], "a": [1, 2], "b": [3, 4]}),), "found no names"),
        ((LEFT, np.eye(2)), "same kind"),
        ((np.eye(3), np.eye(2)), "3 numbers on the left and 2"),
        (([],), "no rows"),
        ((LEFT, RIGHT, None, 1, 1), "at most 1"),
    ],
)
def test_what_cannot_be_matched_is_refused(arguments, message):
    with pytest.raises(fastcf.InputError, match=message):
        fastcf.match(*arguments)


@pytest.mark.parametrize("form", ["lines.txt", "column.csv", "table.csv"])
def test_the_command_reports_each_row_with_no_match(form, cli, tmp_path):
    names = pd.DataFrame({"name": LEFT[:4]})
    if form == "lines.txt":
        (tmp_path / form).write_text("\r\n".join(names.name) + "\r\n", "utf-8", newline="")
    else:
        names.to_csv(tmp_path / form, index=form == "table.csv", index_label="id" if form == "table.csv" else None)
    pd.DataFrame({"id": [10, 11, 12, 13], "title": RIGHT}).to_csv(tmp_path / "right.csv", index=False)
    status, out, err = cli("match", tmp_path / form, tmp_path / "right.csv", "--min-score", 0.5)
    assert status == 0 and [line.split(",")[:2] for line in out.splitlines()[1:4]] == [
        ["0", "13"],
        ["1", "11"],
        ["2", "10"],
    ]
    assert out.splitlines()[4] == "3,,,zzz," and "No match above 0.5 for 1 of 4 rows: zzz." in err


def test_real_product_names_find_their_partners(real_data):
    top = fastcf.match(real_data / "abt-buy/abt.csv", real_data / "abt-buy/buy.csv", k=1)
    truth = pd.read_csv(real_data / "abt-buy/matches.csv")
    assert np.mean([top[left][0][0] == right for left, right in truth.to_numpy().tolist()]) >= 0.88


def test_blank_rows_of_a_table_are_passed_over(tmp_path):
    (path := tmp_path / "names.csv").write_text("id,name\n1,red teapot\n,\n\n2,teapot red\n\n\n")
    assert [(left, right) for left, right, _ in fastcf.match(path)] == [(1, 2), (2, 1)]
