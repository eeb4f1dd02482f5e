"""Turning a column of text into a sparse matrix of token counts, in any script, and weighting those by TF-IDF.

Arrow splits the text, and scikit-learn weights the counts. A rule about a word, such as which letter triples it has, is
applied once to each distinct word, and one sparse product then gives the counts of every row.
"""

from collections.abc import Iterable, Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
lazy from scipy import sparse
lazy from sklearn.feature_extraction.text import TfidfTransformer

from fastcf.data import arrays
from fastcf.data.arrays import to_arrow, to_numpy

CATEGORY_SEPARATOR = "|"

_LETTER = r"\pL\pN\pM"
_ACCENTS = r"[\x{300}-\x{36f}]"
_HTML = r"</?[a-zA-Z][^<>]*>|&#?\w{2,8};"
# Scripts that put no space between words, or that join particles to them. Pairs of characters stand in for their words.
_UNSPACED = r"[\p{Han}\p{Hiragana}\p{Katakana}ー\p{Hangul}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}\p{Tibetan}]"
_STEM_LETTERS = 5  # a word's first letters are a token too, so that "network" and "networks" have one in common
_LONGEST_WORD = 200  # characters; the rest of a longer run is ignored
_ROWS_AT_ONCE = 20_000  # limits the memory for the words of long descriptions

type Tokens = tuple[np.ndarray, pa.Array]  # tokens, and the row that each belongs to


def word_counts(texts: pa.Array) -> sparse.csr_matrix:
    """Count the words and word stems in each of `texts`. The result has a column for each distinct token."""
    counts, words = _count_words(texts, drop=_HTML, replacement=" ")
    is_unspaced = arrays.matches(words, _UNSPACED) & (to_numpy(pc.utf8_length(words)) > 1)
    spaced, unspaced = np.flatnonzero(~is_unspaced), np.flatnonzero(is_unspaced)
    whole = words.take(to_arrow(spaced))
    stems = _joined(pc.utf8_slice_codeunits(whole, 0, _STEM_LETTERS), "-")
    pairs = _ngrams(unspaced, words.take(to_arrow(unspaced)), 2)
    return counts @ _count([(spaced, whole), (spaced, stems), *pairs], len(words))[0]


def name_counts(names: pa.Array) -> tuple[sparse.csr_matrix, sparse.csr_matrix]:
    """Count the letter triples, and the whole words, in each of `names`.

    Punctuation inside a word is dropped, so that the model numbers "PS-LX350H" and "PSLX350H" are the same.
    """
    counts, words = _count_words(names, drop="[-/.'’]", replacement="")
    padded = _joined(" ", words, " ")  # so that the start and the end of a word have triples of their own
    return counts @ _count(_ngrams(np.arange(len(words)), padded, 3), len(words))[0], counts


def split_categories(cells: pa.Array) -> Tokens:
    """Split cells such as "Action|Comedy" into their values, leaving out blanks. Return (the rows, the values)."""
    lists = pc.split_pattern(cells, CATEGORY_SEPARATOR)
    values = arrays.trimmed(lists.flatten())
    return to_numpy(pc.list_parent_indices(lists))[to_numpy(values.is_valid())], values.drop_null()


def tfidf(counts: sparse.csr_matrix, *, least_weight: float, copies: np.ndarray | int = 1) -> sparse.csr_matrix:
    """Weight counts by (1 + ln tf) * (`least_weight` + ln((1 + rows) / (1 + df))), and give each row a norm of 1.

    `least_weight` is thus the weight of a token that every row has. scikit-learn's own is 1. A column may stand for
    several tokens with the same counts, and `copies` says for how many. Dot products are then as if it were repeated.
    """
    if not counts.nnz:
        return counts
    weighting = TfidfTransformer(sublinear_tf=True).fit(counts)
    weighting.idf_ += least_weight - 1
    weighting.idf_ *= np.sqrt(copies)
    weighted = weighting.transform(counts)
    weighted.eliminate_zeros()
    return weighted


def _count_words(texts: pa.Array, drop: str, replacement: str) -> tuple[sparse.csr_matrix, pa.Array]:
    """Return a texts x words matrix of counts, and the words. Matches of the pattern `drop` are replaced first."""

    def batches() -> Iterator[Tokens]:
        for start in range(0, len(texts), _ROWS_AT_ONCE):
            plain = pc.replace_substring_regex(_folded(texts[start : start + _ROWS_AT_ONCE]), drop, replacement)
            # Spaces are far quicker to split at than a pattern is, so the pattern is applied to distinct pieces only.
            lists = pc.utf8_split_whitespace(plain)
            yield start + to_numpy(pc.list_parent_indices(lists)), lists.flatten()

    counts, pieces = _count(batches(), len(texts))
    lists = pc.split_pattern_regex(pc.replace_substring_regex(pieces, f"({_UNSPACED}+)", r" \1 "), f"[^{_LETTER}]+")
    words = pc.utf8_slice_codeunits(lists.flatten(), 0, _LONGEST_WORD)
    is_word = to_numpy(pc.binary_length(words)) > 0
    tokens = to_numpy(pc.list_parent_indices(lists))[is_word], words.filter(to_arrow(is_word))
    words_of_piece, words = _count([tokens], len(pieces))
    return counts @ words_of_piece, words


def _folded(texts: pa.Array) -> pa.Array:
    """Put text in lower case, without accents or special forms such as full-width letters."""
    if not to_numpy(pc.string_is_ascii(texts), null=True).all():
        texts = pc.utf8_normalize(pc.replace_substring_regex(pc.utf8_normalize(texts, "NFKD"), _ACCENTS, ""), "NFC")
    return pc.utf8_lower(texts)


def _joined(*parts: pa.Array | str) -> pa.Array:
    return pc.binary_join_element_wise(*(arrays.text(each) if isinstance(each, str) else each for each in (*parts, "")))


def _ngrams(rows: np.ndarray, words: pa.Array, size: int) -> Iterator[Tokens]:
    """Yield every run of `size` characters in `words`, one starting place at a time. `rows` has each word's row."""
    lengths = to_numpy(pc.utf8_length(words))
    for start in range(lengths.max(initial=0) - size + 1):
        is_long_enough = lengths >= start + size
        rows, words, lengths = rows[is_long_enough], words.filter(to_arrow(is_long_enough)), lengths[is_long_enough]
        yield rows, pc.utf8_slice_codeunits(words, start, start + size)


def _count(batches: Iterable[Tokens], size: int) -> tuple[sparse.csr_matrix, pa.Array]:
    """Count the tokens of `size` rows. Return a rows x distinct tokens matrix, and the distinct tokens."""
    rows, encoded = [np.empty(0, np.int32)], [arrays.texts([]).dictionary_encode()]
    for own_rows, tokens in batches:
        rows.append(own_rows.astype(np.int32))
        encoded.append(tokens.dictionary_encode())
    codes, distinct = arrays.encoded(pa.chunked_array(encoded))
    entries = np.ones(len(codes), np.float32), (np.concatenate(rows), to_numpy(codes))
    return sparse.csr_matrix(entries, (size, len(distinct))), distinct
