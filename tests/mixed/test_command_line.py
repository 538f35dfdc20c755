"""Mixed models on the command line."""

import io
import json
import re

import numpy as np
import pandas as pd
import pytest
from command_line import as_json, flat, run
from mixed.shown import MODELS, data, fitted
from numpy.testing import assert_allclose

import linkfit as lf
from linkfit.io import read

SLEEP = f"'{MODELS['sleep'][0]}' sleep.csv"
HERDS = f"'{MODELS['herds'][0]}' herds.csv"


@pytest.fixture
def folder(tmp_path):
    for name in "sleep", "herds", "pastes":
        data(name).to_csv(tmp_path / f"{name}.csv", index=False)
    return tmp_path


def assert_same_fit(document, fit):
    random = document["random"]
    assert (document["method"], random["quadrature"]) == (fit.method, fit.random.nodes)
    assert random["groups"] == {each.name: each.size for each in fit.design.groupings}
    shares = [random[name] for name in ("icc", "r2_marginal", "r2_conditional")]
    assert_allclose(shares, [lf.icc(fit), lf.r2(fit), lf.r2(fit, "conditional")], 1e-5)
    for found, expected in [
        (document["coefficients"], fit.tidy()),
        (random["variance_components"], fit.variance_components()),
    ]:
        found = pd.DataFrame(found)[expected.columns]
        pd.testing.assert_frame_equal(found, pd.DataFrame(expected), rtol=1e-5, check_dtype=False)


@pytest.mark.parametrize(
    ("line", "name", "options"),
    [
        (SLEEP, "sleep", {}),
        (f"{SLEEP} --method ml --test z", "sleep", {"method": "ml", "test": "z"}),
        (f"{HERDS} --quadrature 1", "herds", {"quadrature": 1}),
    ],
)
def test_fit_and_show_give_the_librarys_numbers(line, name, options, folder):
    document = as_json(f"fit {line} --save m.json", folder)
    assert_same_fit(document, fitted(name, **options))
    assert as_json("show m.json", folder) == document


def test_a_posterior_is_fitted_and_predicts_from_its_file(folder):
    options = (
        "--bayes --draws 25 --chains 1 --seed 1 --prior 'sd=HalfNormal(30)' --save b.json --json"
    )
    status, out, _ = run(f"fit {SLEEP} {options}", folder)
    saved, components = lf.load(folder / "b.json"), json.loads(out)["random"]["variance_components"]
    assert status == 0
    assert [row["estimate"] for row in components] == list(saved.variance_components().estimate)
    assert saved.priors["prior"][3] == lf.priors.HalfNormal(30)
    assert run("predict b.json sleep.csv", folder)[0] == 0


def test_the_summary_names_the_commands_own_options(folder):
    status, out, _ = run(f"fit {HERDS} --quadrature 1 --save m.json --no-save-groups", folder)
    assert status == 0
    assert "--test z gives" in flat(out)
    assert flat(out).endswith(flat(run("show m.json", folder)[1]).replace("fit --test", "--test"))
    with pytest.raises(lf.MissingRowsError, match="groups=False"):
        lf.load(folder / "m.json").random_effects()


@pytest.mark.parametrize(
    ("line", "message"),
    [
        (f"{SLEEP} --bayes --method laplace", "too far from normal.* leave --bayes out"),
        (f"{SLEEP} --prior 'sd=Normal()'", "--prior goes with --bayes"),
        (f"{SLEEP} --bayes --prior 'sd=Normal(1, 2, 3)'", "--prior takes a name"),
        (f"{SLEEP} --bayes --prior 'sd=Normal(0, wide)'", "sd of a Normal prior must be"),
        (f"{SLEEP} --bayes --prior 'sd=Nrmal(0, 1)'", "Did you mean 'Normal'"),
        (f"{SLEEP} --bayes --quadrature 3", "--quadrature does not go with --bayes"),
        (f"{SLEEP} --penalty lasso", "mixed model takes no --penalty"),
        (f"{SLEEP} --cluster Subject", "takes no --cluster"),
        (f"{SLEEP} --quadrature 3", "takes no --quadrature"),
        (f"{HERDS} --method reml", "--method reml is for linear mixed models"),
        (f"{SLEEP} --no-save-groups", "goes with --save"),
        ("'Reaction ~ Days' sleep.csv --save m.json --no-save-groups", "and random or absorbed"),
        ("'Reaction ~ Days' sleep.csv --quadrature 3", "--quadrature is for random effects"),
        ("'Reaction ~ Days' sleep.csv --method reml", "Leave --method out"),
        ("sleep.csv 'Reaction ~ Days + (1 | Subject)'", "formula comes before the file"),
    ],
)
def test_what_does_not_apply_is_refused(line, message, folder):
    status, out, err = run(f"fit {line}", folder)
    assert (status, out) == (1, "")
    assert re.search(message, flat(err))


@pytest.mark.parametrize("file", ["sleep.csv", "sleep.parquet"])
def test_a_large_file_is_streamed_for_a_linear_model_with_one_grouping(file, folder, monkeypatch):
    data("sleep").to_parquet(folder / "sleep.parquet", row_group_size=50)
    monkeypatch.setattr(read, "WHOLE_BYTES", 0)
    monkeypatch.setattr(read, "read_table", lambda *_, **__: pytest.fail("It was read whole."))
    document = as_json(f"fit '{MODELS['sleep'][0]}' {file} --save m.json", folder)
    assert_same_fit(document, fitted("sleep"))
    effects = [
        fit.random_effects().estimate for fit in (lf.load(folder / "m.json"), fitted("sleep"))
    ]
    assert_allclose(*effects, 1e-5)
    for formula in "Reaction ~ (1 | Subject) + (1 | Days)", "I(Reaction > 300) ~ (1 | Subject)":
        status, _, err = run(f"fit '{formula}' {file}", folder)
        assert status == 1
        assert "unless it is linear and has one grouping" in flat(err)


def predict(folder, text, options=""):
    """The predictions for a file with this text, and the command's remarks."""
    (folder / "new.csv").write_text(text)
    status, out, err = run(f"predict m.json new.csv {options}", folder)
    assert status == 0, err
    return pd.read_csv(io.StringIO(out)).filter(like="prediction").to_numpy(), flat(err)


@pytest.mark.parametrize("random", ["conditional", "marginal", "zero"])
def test_predict_takes_known_new_and_missing_groups(random, folder):
    fit, text = fitted("herds", quadrature=1), "period,herd\n1,3\n2,99\n3,\n"
    fit.save(folder / "m.json")
    found, said = predict(folder, text, f"--random {random} --interval confidence")
    assert_allclose(found, lf.predictions(fit, folder / "new.csv", random=random), 1e-12)
    assert ("2 of 3 rows with a new or missing herd" in said) == (random == "conditional")


def test_predict_is_marginal_if_the_file_or_the_model_lacks_the_groups(folder):
    fit = fitted("herds", quadrature=1)
    expected = fit.predict({"period": [1]}, random="marginal").item()
    fit.save(folder / "m.json")
    found, said = predict(folder, "period\n1\n")
    assert found.item() == pytest.approx(expected)
    assert "The file has no column 'herd'. Marginal" in said

    fit.save(folder / "m.json", groups=False)
    found, said = predict(folder, "period,herd\n1,3\n")
    assert found.item() == pytest.approx(expected)
    assert "Marginal" in said
    status, out, err = run("predict m.json new.csv --random conditional", folder)
    assert (status, out) == (1, "")
    assert "saved without them, by --no-save-groups" in flat(err)


@pytest.mark.parametrize("group", ["id", "factor(id)", "id:all"])
@pytest.mark.parametrize(
    ("spelling", "options", "known"),
    [("{:03}", "", [1, 1, 0]), ("{}", "", [1, 1, 0]), ("{:03}", "--text id", [1, 0, 0])],
)
def test_ids_are_matched_as_the_levels_of_a_factor_are(group, spelling, options, known, folder):
    rows = data("sleep").assign(all="a")
    rows.assign(id=(rows.Subject - 300).map(spelling.format)).to_csv(folder / "ids.csv")
    assert run(f"fit 'Reaction ~ (1 | {group})' ids.csv --save m.json {options}", folder)[0] == 0
    fit = lf.load(folder / "m.json")
    expected = fit.coef.item() + fit.random_effects().estimate[0] * np.array(known)
    assert_allclose(predict(folder, "id,all\n008,a\n8,a\n7,a\n")[0].ravel(), expected)
    assert_allclose(predict(folder, "id,all\n8,a\n7,a\n")[0].ravel(), expected[1:])


def test_predict_counts_the_rows_whose_random_slopes_it_cannot_use(folder):
    lf.lm("Reaction ~ (log(Days + 1) | Subject)", data("sleep")).save(folder / "m.json")
    found, said = predict(folder, "Subject,Days\n308,1\n308,-1\n308,\n")
    assert np.isnan(found).ravel().tolist() == [False, True, True]
    assert "1 where 'log(Days + 1)' is infinite or undefined and 1 with no 'Days'" in said
