"""Saved models with absorbed effects, in Python and on the command line."""

import shutil
from pathlib import Path

import pandas as pd
import pytest
from command_line import as_json, flat, run
from numpy.testing import assert_allclose

import linkfit as lf

FILE = Path(__file__).parents[1] / "data" / "absorbed" / "trade.csv"
FLOWS = "flow ~ rta + tariff | exporter^year + importer^year + pair"
TRADE = pd.read_csv(FILE)


@pytest.fixture(scope="module")
def fit():
    return lf.glm(FLOWS, TRADE, "poisson", cluster="pair")


def test_a_saved_model_keeps_its_effects(fit, tmp_path):
    loaded = lf.load(path := fit.save(tmp_path / "model.json"))
    assert str(loaded) == str(fit) == str(lf.load(path, data=TRADE))
    assert str(lf.table(loaded)) == str(lf.table(fit))
    assert_allclose(loaded.predict(TRADE), fit.predict(TRADE), 1e-12)
    assert loaded.fixed_effects("exporter^year").equals(fit.fixed_effects("exporter^year"))
    with pytest.raises(lf.MissingRowsError):
        lf.predictions(loaded, TRADE)


def test_a_model_can_be_saved_without_its_levels(fit, tmp_path):
    path = fit.save(tmp_path / "model.json", groups=False)
    assert '"AB"' not in path.read_text() and str(lf.load(path)) == str(fit)
    for tool in (lambda m: m.predict(TRADE)), (lambda m: m.fixed_effects("pair")):
        with pytest.raises(lf.MissingRowsError, match="groups=False"):
            tool(lf.load(path))
        assert_allclose(tool(lf.load(path, data=TRADE)), tool(fit))


def test_the_command_line_fits_and_predicts(fit, tmp_path):
    shutil.copy(FILE, tmp_path)
    found = as_json(
        f"fit '{FLOWS}' trade.csv --family poisson --cluster pair --save m.json", tmp_path
    )
    assert_allclose([each["std_error"] for each in found["coefficients"]], fit.se)
    assert found["absorbed"]["rows_dropped"] == 10 and found["absorbed"]["levels"]["pair"] == 54
    status, _, said = run("predict m.json trade.csv --out scored.csv", tmp_path)
    assert status == 0 and "10 that the model does not determine" in flat(said)
    assert_allclose(pd.read_csv(tmp_path / "scored.csv").iloc[:, -1], fit.predict(TRADE))
