import numpy as np
import pandas as pd
import pytest

import fastcf
from fastcf.distributed import session


@pytest.fixture(scope="module")
def client():
    with session.connect("local", 2) as connected:
        yield connected


@pytest.fixture(scope="module")
def messy(tmp_path_factory):
    """Parts with repeats across them, blanks, an empty part, and ids that only one part shows to be text."""
    frame, rng = fastcf.generate(700, 90, 9000).to_frame(), np.random.default_rng(0)
    frame = pd.concat([frame, frame.sample(2000, random_state=0).assign(rating=rng.integers(1, 6, 2000))])
    frame = frame.sample(frac=1, random_state=1, ignore_index=True).astype({"item": "string"})
    frame["time"] = pd.array(rng.integers(0, 3, len(frame)), "Int64")
    frame.loc[:20, "item"], frame.loc[30:40, "item"], frame.loc[5000:5500, "time"] = "007", None, None
    folder = tmp_path_factory.mktemp("parts")
    for number, span in enumerate([(0, 3000), (3000, 3000), (3000, 8000), (8000, None)]):
        frame[slice(*span)].to_parquet(folder / f"part-{number}.parquet", index=False)
    return folder
