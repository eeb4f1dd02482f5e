"""How domains are matched, and kept through saving and updating."""

import pandas as pd
import pytest
from support import rated_frame

from fastcf import CMF, CST, RMGM, UST, load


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


@pytest.mark.parametrize(
    ("kind", "names"), [(RMGM, []), (RMGM, ["source"]), (CST, []), (CST, ["source"]), (CST, ["item_source"])]
)
def test_a_loaded_model_updates_as_a_refit_with_its_sources_would(kind, names, tmp_path):
    target, sources = rated_frame(), dict.fromkeys(names, rated_frame(90, 50, seed=1))
    new = pd.DataFrame({"user": ["u1", "new"], "item": ["i45", "i3"], "rating": [5, 1], "time": 1_700_000_001})
    kind().fit(target, **sources).save(tmp_path / "m.npz")
    updated, refitted = load(tmp_path / "m.npz").update(new), kind().fit(pd.concat([target, new]), **sources)
    assert updated.recommend().to_arrow().equals(refitted.recommend().to_arrow())
