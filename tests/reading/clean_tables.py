"""Random tables in which every row is an observation, with values that could mislead a reader."""

import numpy as np
import pandas as pd

LEVELS = [
    ["a", "b"],
    ["yes", "no"],
    ["N", "S", "E", "W"],
    ["Y", "N"],
    ["S", "M", "L"],
    ["m", "f"],
    ["Poor", "Average", "Good"],
    ["Below average", "Average", "Above average"],
    ["Partial", "Total"],
    ["Total knee", "Partial knee", "Total hip"],
    ["None", "Some", "All"],
    ["min", "mid", "max"],
    ["ND", "SD", "MN", "IA", "NE", "WY"],
    ["Response", "Stable", "Progression"],
    ["10%", "25%", "50%", "control"],
    [f"site {number}" for number in range(15)],
]
NAMES = ["Max", "Min", "SE", "SD", "N", "Total", "Sum 41", "Mean Girls", "Average Joe"]
NAMES += ["Mad Max", "Blood count", "Means"]


def numbers(random, rows):
    match random.integers(11):
        case 0:
            return random.integers(0, 2, rows)
        case 1:
            return random.poisson(random.choice([0.5, 2, 10, 80]), rows)
        case 2:
            return random.integers(1, random.choice([6, 11, 101, 5000]), rows)
        case 3:
            return random.normal(size=rows).round(random.integers(1, 5))
        case 4:
            return random.normal(170, 9, rows).round(random.integers(0, 3))
        case 5:
            return random.lognormal(3, 1.5, rows).round(random.integers(0, 3))
        case 6:
            return np.arange(rows) + random.choice([0, 1, 1001, 1990])
        case 7:
            return random.integers(1995, 2025, rows)
        case 8:
            return random.choice([0, 1, 2, 4, 8, 16], rows) * random.choice([1, 0.5, 25])
        case 9:
            return np.sort(random.negative_binomial(1, 0.05, rows))[:: random.choice([1, -1])]
    return random.uniform(size=rows)


def words(random, rows):
    if random.random() < 0.75:
        levels = random.choice(LEVELS[random.integers(len(LEVELS))], rows)
        # A level that has only the last row is no different from a summary's label.
        levels[-1] = levels[random.integers(rows - 1)]
        return np.sort(levels)[::-1] if random.random() < 0.1 and rows > 30 else levels
    names = np.array([f"firm {number}" for number in random.permutation(rows)], dtype=object)
    names[random.integers(1, rows - 1)] = random.choice(NAMES)
    return names


def clean_table(seed):
    random = np.random.default_rng(seed)
    rows = int(random.choice([5, 6, 8, 12, 20, 30, 60, 200]))
    makers = [numbers] * random.integers(0, 6) + [words] * random.integers(0, 4) or [numbers]
    table = pd.DataFrame(
        {f"c{place}": make(random, rows) for place, make in enumerate(random.permutation(makers))}
    )
    if len(makers) > 1 and random.random() < 0.3:
        table = table.mask(random.random(table.shape) < 0.1).dropna(how="all")
    return table
