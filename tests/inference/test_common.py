"""What all the tools share: the check of their first argument, and tables that print whole."""

import pickle

import pandas as pd
import polars as pl
import pytest
from pandas.testing import assert_frame_equal

import linkfit as lf

BIRTHWT = lf.datasets.load("birthwt")
FIT = lf.glm("low ~ age * smoke + factor(race)", BIRTHWT, "binomial")

ALONE = """anova calibration check classify compare count_probabilities dfbetas goodness_of_fit grid
influence marginal_effects average_predictions predictions r2 ratios roc standardized vif"""

WIDE = {
    "tidy": FIT.tidy,
    "odds ratios": lambda: FIT.tidy(exponentiate=True),
    "anova": lambda: lf.anova(FIT),
    "compare": lambda: lf.compare(FIT),
    "marginal_effects": lambda: lf.marginal_effects(FIT),
    "many rows": lambda: lf.marginal_effects(FIT, by="age"),
    "pairwise": lambda: lf.pairwise(FIT, "race"),
    "ratios": lambda: lf.ratios(FIT),
    "standardized": lambda: lf.standardized(FIT),
}


@pytest.mark.parametrize("tool", [*ALONE.split(), "contrast", "decision_boundary", "pairwise"])
def test_data_in_place_of_a_model_are_refused(tool):
    with pytest.raises(lf.OptionError, match=r"fitted model.*DataFrame"):
        getattr(lf, tool)(BIRTHWT, *([] if tool in ALONE.split() else ["age"]))


@pytest.mark.parametrize("name", WIDE)
def test_a_wide_table_prints_every_column_and_is_still_a_data_frame(name):
    table = WIDE[name]()
    with pd.option_context("display.max_columns", 4):
        assert set(table.columns) <= set(repr(table).split())
    assert type(table.round(2)) is pd.DataFrame
    assert pl.from_pandas(table).shape == table.shape
    reopened = pickle.loads(pickle.dumps(table))
    assert_frame_equal(reopened, table)
    assert reopened.attrs == table.attrs


def test_changing_a_table_leaves_the_fit_alone():
    table = FIT.tidy()
    table.loc[0, "estimate"] = table.attrs["level"] = 0.5
    assert (FIT.tidy().estimate[0], FIT.tidy().attrs["level"]) == (FIT.coef.iloc[0], 0.95)


@pytest.mark.parametrize("options", [{"survey": lf.SurveyDesign(weights="w")}, {"weights": "w"}])
def test_a_weighted_standard_deviation_counts_repeated_rows(options):
    data = BIRTHWT.assign(w=BIRTHWT.lwt / 100)
    counted = lf.lm("bwt ~ age", data, frequency="race", **options)
    repeated = lf.lm("bwt ~ age", data.loc[data.index.repeat(data.race)], **options)
    assert_frame_equal(*(lf.standardized(m, weighted=True) for m in (counted, repeated)), rtol=1e-9)
