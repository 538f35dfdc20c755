"""Messages keep the options that they name as data, wherever they are raised and kept."""

import pickle
import warnings
from concurrent.futures import ThreadPoolExecutor

import pandas as pd
import pytest
from command_line import flat, run
from hypothesis import given
from hypothesis import strategies as st

import linkfit as lf
from linkfit.errors import options_of
from linkfit.fitting.estimators import ESTIMATORS
from linkfit.messages import Message, encode, mention, spelling

TEXT = st.text() | st.sampled_from(["family='poisson'", "lf.anova", "\ufdd0", "\ufdd0[1]\ufdd1"])


def as_flags(message):
    with spelling(lambda named: f"--{named.option} {named.value}"):
        return str(message)


@given(TEXT, TEXT, TEXT)
def test_only_mentions_are_respelled(before, value, after):
    error = lf.OptionError(f"{before}{mention('event', value)}{after}")
    for each in error, pickle.loads(pickle.dumps(error)), lf.DataError(encode(error)):
        assert str(each) == each.args[0] == f"{before}event={value!r}{after}"
        assert as_flags(each) == f"{before}--event {value}{after}"


def test_an_error_from_a_worker_thread_names_the_owner():
    def work():
        raise lf.OptionError(f"'link=' needs {mention('link', 'log')} or {mention('zero')}.")

    with (
        pytest.raises(lf.OptionError) as caught,
        options_of("lf.glm", "link="),
        ThreadPoolExecutor(1) as pool,
    ):
        pool.submit(work).result()
    assert str(caught.value) == "'link=' needs lf.glm's link='log' or zero=."


def test_text_without_mentions_stays_plain():
    assert type(Message.of("Use family='poisson'.")) is str


def test_a_command_saves_pythons_spelling_and_leaves_names_alone(tmp_path):
    name = "link=lf.anova"
    data = pd.DataFrame({"y": [0, 0, 1, 1] * 3, "g": ["a", "a", name, name] * 3})
    data.to_csv(tmp_path / "d.csv", index=False)
    said = flat(run("fit y~g d.csv --save m.json --table t.txt", tmp_path)[1])
    warning = said.partition("Warning: ")[2].partition("drop them.")[0]
    assert "(--method firth)" in warning
    assert name in warning
    with warnings.catch_warnings(action="ignore"):
        assert lf.load(tmp_path / "m.json").notes == lf.glm("y ~ g", data, "binomial").notes
    assert "(method='firth')" in flat((tmp_path / "t.txt").read_text(encoding="utf-8"))


def test_a_message_calls_linkfits_frames_data_frames():
    tests = lf.anova(lf.lm("bwt ~ smoke", lf.datasets.load("birthwt")))
    with pytest.raises(lf.OptionError, match="got DataFrame and DataFrame"):
        lf.table(tests, tests)
    with pytest.raises(lf.OptionError, match="type DataFrame"):
        lf.vif(tests)


@pytest.mark.parametrize(
    "holder",
    [*ESTIMATORS.values(), *(family.remedies for family in lf.families.FAMILIES.values())],
)
def test_no_repr_shows_an_encoded_mention(holder):
    assert "\\ufdd0" not in ascii(holder)
