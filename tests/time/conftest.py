import numpy as np
import pandas as pd
import pytest


@pytest.fixture
def series():
    """One series of 60 periods, with a curved trend and errors that persist."""
    random = np.random.default_rng(0)
    t, noise = np.arange(60), random.normal(size=60)
    for i in t[1:]:
        noise[i] += 0.7 * noise[i - 1]
    x, w = random.normal(size=60), random.uniform(0.5, 2, 60)
    return pd.DataFrame({"t": t, "x": x, "w": w, "y": 10 + x + np.sin(t / 12) + noise})


@pytest.fixture
def panel():
    """Three stores over 30 days, shuffled. Store c opens on day 20, and some days are missing."""
    random = np.random.default_rng(1)
    data = pd.DataFrame([(s, t) for s in "abc" for t in range(30)], columns=["store", "t"])
    data["day"] = pd.Timestamp("2024-02-10") + pd.to_timedelta(data.t, unit="D")
    data["x"], data["w"] = random.normal(size=90), random.uniform(0.5, 2, 90)
    data["y"] = 5 + data.x + (data.store == "b") + np.sin(data.t / 4) + random.normal(size=90)
    kept = (data.store != "c") | (data.t >= 20)
    kept &= (data.t != 22) & ~((data.store == "a") & (data.t == 9))
    return data[kept].sample(frac=1, random_state=0).reset_index(drop=True)
