"""A model's file holds no rows."""

import json

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from saving.kinds import FILES, KINDS, glm, rows

import linkfit as lf


def table(size):
    random = np.random.default_rng(2)
    x, z, noise = random.normal(size=(3, size))
    first, second = random.choice(list("abcd"), (2, size))
    return pd.DataFrame({"x": x, "z": z, "y": noise > 0, "g": first, "h": second})


@pytest.mark.parametrize("name", KINDS)
def test_no_label_key_or_value_of_a_row_is_in_the_file(name, tmp_path):
    fit, data = KINDS[name].plain, rows()
    text = fit.save(tmp_path / "model.json", groups=not fit.absorbed).read_text()
    words = [*data.index, *data.person, *data.school, *data.code]
    words += [] if name == "formula-factors" else list(data.stratum)
    assert [word for word in words if word in text and word not in KINDS[name].formula] == []
    numbers = set()
    json.loads(text, parse_float=lambda each: numbers.add(float(each)))
    for column in "x", "z", "measure", "amount", "weight", "exposure":
        assert len(numbers & set(data[column])) <= (4 if "s(" in KINDS[name].formula else 0)


def test_neither_the_path_nor_an_unused_column_is_in_the_file(tmp_path):
    (source := tmp_path / "secret.csv").write_bytes((FILES / "rows.csv").read_bytes())
    kind = glm("measure ~ I(person == 'person 001') + factor(substr(code, 2, 2))", cluster="school")
    text = kind.fit(source).save(tmp_path / "model.json").read_text()
    for word in "secret", tmp_path.name, "exposure", "person 002", "school 0", rows().code.iloc[0]:
        assert word.strip() not in text
    assert lf.load(tmp_path / "model.json", source).nobs == 60


def test_the_file_does_not_grow_with_the_rows(tmp_path):
    def size(count):
        data = table(count)
        fit = lf.glm(
            "y ~ x + g", data, "binomial", weights=data.z**2 // 1, cluster=np.arange(count)
        )
        return fit.save(tmp_path / "model.json").stat().st_size

    assert size(2000) < 1.05 * size(200)


@pytest.mark.parametrize(
    "formula",
    [
        "I(y & g != 'a' & h != 'c') ~ x + g + h",
        "I(y & x < 1 & z < 1) ~ I(1 * (x >= 1)) + I(1 * (z >= 1))",
        "I(x > ifelse(g == 'a', 1, 0)) ~ x + g",
    ],
)
def test_separation_by_levels_or_a_threshold_is_saved_without_its_rows(formula, tmp_path):
    data, new = table(300), table(1000)
    with pytest.warns(lf.SeparationWarning):
        fit = lf.glm(formula, data, "binomial")
    path = fit.save(tmp_path / "model.json")
    assert len(json.loads(path.read_text())["model"]["separation"]["facets"]) <= 8
    assert_array_equal(lf.load(path).predict(new), fit.predict(new))


@pytest.mark.parametrize(
    ("response", "family"),
    [("I(x + z > 0)", "binomial"), ("ifelse(x + z > 1, 'a', ifelse(y, 'b', 'c'))", "multinomial")],
)
def test_a_gap_in_several_columns_is_saved_as_an_outline(response, family, tmp_path):
    data = table(100)
    new = pd.concat([data, table(1000)], ignore_index=True)
    with pytest.warns(lf.SeparationWarning):
        fit = lf.glm(f"{response} ~ x + z", data, family)
    loaded = lf.load(path := fit.save(tmp_path / "model.json"))
    separation = json.loads(path.read_text())["model"]["separation"]
    assert "facets" not in separation and separation["outline"]["level_facets"] == []
    found, expected = loaded.predict(new).to_numpy(), fit.predict(new).to_numpy()
    gap = np.isnan(found)
    assert_array_equal(found[~gap], expected[~gap])
    assert gap.mean() < 2 * np.isnan(expected).mean()
    with pytest.raises(lf.MissingRowsError):
        lf.contrast(loaded, {fit.coef.index[1]: 1})
    assert_array_equal(lf.load(path, data).predict(new), expected)
