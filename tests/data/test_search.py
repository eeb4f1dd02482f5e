from hypothesis import given
from hypothesis import strategies as st
from support import seeded

from fastcf.data import arrays, label_search

PIECES = [
    "the ",
    ", The",
    ", L'",
    "l' ",
    " ",
    "(",
    ")",
    " (1999)",
    "Ab",
    "É",
    "e\u0301",
    "ß",
    "SS",
    "（",
    "\u00a0",
    "1",
]
LABELS = st.lists(st.sampled_from(PIECES), min_size=1, max_size=5).map("".join)


@seeded(150)
@given(st.lists(LABELS, min_size=1, max_size=20))
def test_the_index_and_the_filter_lose_no_label_of_a_name(labels):
    index = label_search.LabelSearch(arrays.texts([*labels, None]))
    for at, label in enumerate(labels):
        name = label_search._parse(label).name
        assert at in index._with_same_key(name)
        assert at in index._with_words_of(name[1:])


def test_a_look_up_parses_only_labels_with_the_same_key(monkeypatch):
    index = label_search.LabelSearch(arrays.texts([f"Film {at}, The (1999)" for at in range(500)] + ["12 Film, The"]))
    parsed, parse = [], label_search._parse
    monkeypatch.setattr(label_search, "_parse", lambda label: parsed.append(label) or parse(label))
    assert index.find("the film 12") == [12]
    assert parsed == ["the film 12", "Film 12, The (1999)"]


def test_a_misspelling_is_compared_with_only_the_nearest_labels(monkeypatch):
    monkeypatch.setattr(label_search, "_SPELLING_SHORTLIST", 5)
    labels = [f"Other Film {at} (1999)" for at in range(300)] + [None, "Matrix, The (1999)", "ALIEN", "Брат 2"]
    index = label_search.LabelSearch(arrays.texts(labels))
    assert [index.suggestions(query) for query in ("the matirx", "aleen", "брот 2", "zzz")] == [[301], [302], [303], []]
    parsed, parse = [], label_search._parse
    monkeypatch.setattr(label_search, "_parse", lambda label: parsed.append(label) or parse(label))
    assert index.suggestions("other flim 12") == [12]
    assert len(parsed) == 1 + 5


def test_arrow_and_python_normalize_each_character_alike():
    labels = [f"a{chr(code)}b" for code in range(0xA000)]
    normalized = label_search.LabelSearch(arrays.texts(labels))._normalized
    assert normalized.to_pylist() == list(map(label_search._normalize, labels))
