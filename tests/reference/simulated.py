"""Writes the bundled tables that are simulated for mixed models. Run from the project's root."""

import numpy as np
import pandas as pd


def recovery(random):
    """A trial of two kinds of care after knee surgery, with up to six visits for each patient."""
    patient, week = np.repeat(np.arange(48), 6), np.tile(np.arange(0, 12, 2), 48)
    exercise, age = random.permutation(48) % 2, random.integers(45, 80, 48)
    effects = random.multivariate_normal([0, 0], [[49, -1.5], [-1.5, 0.5]], 48)[patient]
    flexion = 78 - 0.3 * (age[patient] - 62) + (2.2 + 0.7 * exercise[patient]) * week
    flexion += effects[:, 0] + effects[:, 1] * week + random.normal(0, 4, len(week))
    table = pd.DataFrame(
        {
            "patient": [f"P{each + 1:02}" for each in patient],
            "care": np.where(exercise[patient], "exercise", "usual"),
            "age": age[patient],
            "week": week,
            "flexion": flexion.round().astype(int),
        }
    )
    return table[week < 2 * random.geometric(0.05, 48)[patient] + 2]  # some patients drop out


def beetles(random):
    """Ground beetles in four pitfall traps at each of 24 sites, emptied on three occasions."""
    site, trap = np.repeat(np.arange(24), 12), np.repeat(np.arange(96), 3)
    grazed, moisture = (site % 2).astype(bool), random.normal(30, 7, 96)[trap].round()
    nights = random.choice([5, 6, 7, 7, 7, 8, 10], len(site))
    rate = -0.1 - 0.6 * grazed + 0.03 * (moisture - 30) + random.normal(0, 0.5, 24)[site]
    return pd.DataFrame(
        {
            "site": [f"S{each + 1:02}" for each in site],
            "grazing": np.where(grazed, "grazed", "ungrazed"),
            "moisture": moisture.astype(int),
            "nights": nights,
            "beetles": random.poisson(nights * np.exp(rate) * random.gamma(2, 0.5, len(site))),
        }
    )


if __name__ == "__main__":
    for seed, make in enumerate([recovery, beetles]):
        path = f"src/linkfit/datasets/tables/{make.__name__}.csv"
        make(np.random.default_rng(seed)).to_csv(path, index=False, lineterminator="\n")
