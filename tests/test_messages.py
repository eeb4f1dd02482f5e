"""A message names an argument in Python, and its flag on the command line."""

import pytest

import fastcf
from fastcf.cli.messages import with_flags

UNRATED = fastcf.generate(20, 10, 60, "binary")


@pytest.mark.parametrize(
    ("call", "flags"),
    [
        (lambda: fastcf.similarity(UNRATED, ids=99), "an item needs --between items"),
        (lambda: fastcf.similarity(UNRATED, ids="Ann"), "names need --labels"),
        (lambda: fastcf.similarity(UNRATED, "pearson"), "--metric cosine, or name a column with --rating-col"),
        (lambda: fastcf.similarity(UNRATED, n_jobs=0), "--jobs must be"),
        (lambda: fastcf.split(UNRATED, 1000), "change --test-size"),
    ],
)
def test_only_the_command_line_speaks_of_flags(call, flags):
    with pytest.raises(fastcf.InputError) as caught:
        call()
    assert "--" not in str(caught.value) and flags in with_flags(str(caught.value))
