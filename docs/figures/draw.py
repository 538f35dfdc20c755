"""Draw the figures of docs/plots.md again: ``python docs/figures/draw.py``."""

import io
from pathlib import Path

from PIL import Image

import linkfit as lf

students, births, chemists, iris = map(
    lf.datasets.load, ["students", "birthwt", "bioChemists", "iris"]
)
passing = lf.glm("passed_test ~ hours_studied + alcohol + selftest", students, "binomial")
low = lf.glm("low ~ age + smoke + ht + factor(race)", births, "binomial")
articles = lf.glm("art ~ fem + kid5 + ment", chemists, "poisson")
species = lf.glm("species ~ sepal_length + petal_width", iris[50:], "binomial")

STUDY = {"passed_test": "passing", "hours_studied": "Hours studied", "alcohol": "Alcohol"}
BIRTH = {
    "age": "Age, per year",
    "smoke": "Smoking",
    "ht": "Hypertension",
    "race": "Race",
    "race[1]": "white",
    "race[2]": "Black",
    "race[3]": "other",
}
FIGURES = {
    "effect": lf.plot.effect(passing, "hours_studied", by="alcohol", labels=STUDY),
    "coefficients": lf.plot.coefficients(low, labels=BIRTH),
    "diagnostics": lf.plot.diagnostics(articles),
    "boundary": lf.plot.decision_boundary(species),
}

for name, figure in FIGURES.items():
    figure.savefig(drawn := io.BytesIO(), dpi=110)
    # A palette makes the files a third of the size.
    small = Image.open(drawn).convert("RGB").quantize(256, Image.Quantize.MAXCOVERAGE)
    small.save(Path(__file__).with_name(f"{name}.png"), optimize=True)
