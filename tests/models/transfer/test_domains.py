"""How the users of two domains are matched."""

import pytest
from support import rated_frame

from fastcf import CMF, UST


@pytest.mark.parametrize("kind", [CMF, UST])
def test_domains_are_matched_by_user_id_only(kind):
    target, source = rated_frame(text=False), rated_frame(seed=1, text=False)
    source = source.assign(user=source.user + 30, rating=source.rating - 1)
    renamed = source.assign(user=source.user.astype(str), item=source.item + 1000)
    one, other = (kind().fit(target, source=frame).recommend().to_arrow() for frame in (source, renamed))
    assert one.equals(other) and set(one["item"].to_pylist()) <= set(target.item)
    with pytest.raises(ValueError, match="share no user"):
        kind().fit(target, source=source.assign(user=source.user + 1000))
    with pytest.raises(ValueError, match="source"):
        kind().fit(target)
