"""Dask without processes. `test_cluster` has real workers."""

import pickle

import dask
import dask.dataframe as dd
import large
import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal, assert_series_equal

import linkfit as lf
from linkfit.io.dask_worker import Job
from linkfit.io.output import lazy_rows, write_rows
from linkfit.io.sources import open_data

QUINE = lf.datasets.load("quine")


@pytest.fixture(autouse=True)
def traffic():
    with large.pretend_cluster(rows=False) as seen:
        yield seen


def parted(*frames):
    with dask.config.set({"dataframe.convert-string": False}):
        return dd.from_map(lambda at: frames[at], range(len(frames)), enforce_metadata=False)


def column(*parts):
    source = open_data(parted(*(pd.DataFrame({"v": part}) for part in parts)))
    return list(source.each(lambda chunk: chunk["v"]))


def total(name):
    return lambda chunk: chunk[name].values.sum()


def test_merges_keep_the_order_of_rows_and_end_on_the_workers(traffic):
    source = open_data(large.dask_frame(QUINE, 70), chunk_rows=2)
    starts = source.map(lambda chunk: [chunk.start])
    assert starts.sum(list) == sorted(start for (start,) in starts.each(list))
    assert source.reduce(lambda chunk: np.ones(10_000), np.add, np.max) == len(source)
    assert traffic.received[-1] < 500


def test_empty_partitions_give_no_chunks():
    source = open_data(parted(QUINE[:0], QUINE[:5], QUINE[:0], QUINE[5:], QUINE[:0]))
    assert list(source.each(lambda chunk: (chunk.start, chunk.rows))) == [(0, 5), (5, 141)]
    with pytest.raises(lf.DataError, match="no rows"):
        lf.lm("Days ~ Age", parted(QUINE[:0], QUINE[:0]))


def test_unknown_categories_get_one_order():
    frame = large.dask_frame(pd.DataFrame({"v": list("ccbbab")})).astype("category")
    assert not frame["v"].cat.known
    assert set(open_data(frame).each(lambda chunk: chunk["v"].levels)) == {("a", "b", "c")}
    numbers = column(*(pd.Categorical(part) for part in ([10], [9], [2.5, 10])))
    assert [part.levels for part in numbers] == [("2.5", "9", "10")] * 3
    assert [part.codes.tolist() for part in numbers] == [[2], [1], [0, 2]]


def test_a_partition_with_no_values_takes_the_kind_of_the_others():
    assert [part.kind for part in column([None, None], ["a"], [np.nan])] == ["text"] * 3
    assert [part.kind for part in column([None], [True])] == ["boolean"] * 2
    with pytest.raises(
        lf.DataError, match=r"'v' has type number in partition 0.*text in partition 1"
    ):
        column([1], ["a"])


def test_a_column_that_cannot_be_used_matters_only_if_it_is():
    source = open_data(parted(pd.DataFrame({"x": [1], "lists": [[1]]})))
    assert source.sum(total("x")) == 1
    with pytest.raises(lf.DataError, match="'lists' holds values of type list"):
        source.sum(total("lists"))


def test_only_expected_columns_are_computed_until_another_is_used(tmp_path):
    wide = pd.DataFrame(np.arange(600.0).reshape(30, 20)).add_prefix("x")
    large.dask_frame(wide, 6).to_parquet(tmp_path)
    source = open_data(dd.read_parquet(tmp_path), expect=["x1 ~ log(x12)"])
    held = []
    for name in ("x12", "x3", "x4", "x5"):
        assert source.sum(total(name)) == wide[name].sum()
        held.append(len(source.cluster.reports))
    assert (held, len(source)) == ([2, 3, 4, 20], 6)


def test_a_refusal_computes_nothing():
    frame = dd.from_map(lambda _: 1 / 0, [0], meta=QUINE[:0])
    with pytest.raises(lf.LimitError, match="are on a Dask cluster"):
        lf.simulate(lf.lm("Days ~ Age", QUINE), data=frame)


@pytest.mark.parametrize("other", [QUINE[:4], QUINE[:3].assign(Days=1)])
@pytest.mark.parametrize("times", [1, 2])
def test_rows_that_differ_when_computed_again(other, times):
    """The second time is for a pass, and the third for a column that was not expected."""
    versions = iter([*[QUINE[:3]] * times, other])
    source = open_data(dd.from_map(lambda _: next(versions), [0], meta=QUINE[:0]), expect=["Days"])
    with pytest.raises(lf.DataError, match="changed, or it is random"):
        source.sum(lambda chunk: len(chunk["Age"]))


def test_rows_that_are_only_shuffled_when_computed_again():
    seeds = iter(range(9))
    frame = dd.from_map(lambda _: QUINE.sample(frac=1, random_state=next(seeds)), [0], meta=QUINE)
    source = open_data(frame, expect=["Days"])
    in_f1 = source.sum(lambda chunk: chunk["Days"].values @ (chunk["Age"].codes == 1))
    assert in_f1 == QUINE.query("Age == 'F1'")["Days"].sum()


def test_the_first_error_in_the_order_of_rows_is_raised():
    def refuse(chunk):
        if chunk.start > 20:
            raise lf.ResponseError(chunk.first_row(np.ones(chunk.rows, bool)))
        return 0

    source = open_data(parted(*[QUINE[:10]] * 12))
    for run in (source.sum, source.each):
        with pytest.raises(lf.ResponseError, match=r"^row 30$"):
            run(refuse)


def test_functions_leave_behind_the_rows_of_the_fits_that_they_hold(traffic):
    many = pd.concat([QUINE] * 100)
    fit, source = lf.glm("Days ~ Age", many, "poisson"), open_data(large.dask_frame(many))
    assert source.sum(lambda chunk: len(fit.coef)) == 4 * len(source)
    assert traffic.sent[-1] < 15_000
    with pytest.raises(lf.LimitError, match="left behind"):
        source.sum(lambda chunk: fit.model.data.sum(total("Days")))
    assert len(pickle.dumps(source)) < 300


def test_rows_are_not_handed_to_the_client(tmp_path):
    source = open_data(frame := large.dask_frame(QUINE))
    with pytest.raises(lf.LimitError, match="stay on the Dask cluster"):
        source.first()
    with pytest.raises(lf.OptionError, match="to_parquet"):
        write_rows(source, lambda chunk: chunk.to_pandas(), tmp_path / "out.parquet")
    for weights in (frame["Days"], np.ones(len(QUINE))):
        with pytest.raises(lf.OptionError, match=r"weights cannot be .* assign"):
            lf.lm("Days ~ Age", frame, weights=weights)


def test_kept_chunks_are_made_once_while_there_is_room(monkeypatch):
    made, source = [], open_data(large.dask_frame(QUINE))
    monkeypatch.setattr(Job, "made", made, raising=False)
    sums = source.map(lambda chunk: Job.made.append(1) or total("Days")(chunk))
    for size, count in ((0, 3), (10**9, 6)):
        made.clear()
        kept = sums.cached(lambda chunk, size=size: size)
        assert kept.sum(float) == kept.sum(float) == QUINE["Days"].sum()
        assert len(made) == count


def test_sources_of_one_frame_can_be_paired():
    frame = large.dask_frame(QUINE)
    days, again = open_data(frame, expect=["Days"]), open_data(frame, expect=["Age"])
    assert days.map(total("Days")).zip(again).sum(lambda pair: pair[0]) == QUINE["Days"].sum()
    for other in (open_data(QUINE, chunk_rows=50), open_data(large.dask_frame(QUINE[::-1]))):
        with pytest.raises(lf.LimitError, match="cannot be paired"):
            days.zip(other)


def test_two_fits_to_one_frame_are_compared_as_in_memory():
    def tested(data):
        return lf.anova(*(lf.glm(f"Days ~ {x}", data, "poisson") for x in ("Sex", "Sex + Age")))

    assert_frame_equal(tested(large.dask_frame(QUINE)), tested(QUINE))


def test_a_frame_whose_input_has_changed_is_computed_afresh(tmp_path):
    QUINE.to_parquet(path := tmp_path / "q.parquet")
    frame = dd.from_map(pd.read_parquet, [path])
    before = open_data(frame)
    assert before.sum(total("Days")) == QUINE["Days"].sum()
    QUINE.assign(Days=1).to_parquet(path)
    after = open_data(frame)
    assert after.sum(total("Days")) == len(QUINE)
    with pytest.raises(lf.LimitError, match="cannot be paired"):
        before.zip(after)


def test_lazy_rows_stay_with_their_rows_whatever_the_labels_and_order():
    random, fit = np.random.default_rng(0), lf.lm("Days ~ Age + Sex", QUINE)
    alike = QUINE.set_axis([0] * len(QUINE))
    frame = dd.from_map(lambda at: alike[at::3].sample(frac=1, random_state=random), range(3))
    both = frame.assign(expected=fit.predict(frame))
    for rows in (both.compute(), both.partitions[2].compute()):
        assert np.allclose(rows["expected"], fit.predict(rows))


def test_columns_of_one_name_matter_only_if_they_are_used():
    frame = dd.from_pandas(QUINE, npartitions=2).rename(columns={"Eth": "Sex"})
    assert lf.lm("Days ~ Age", frame).nobs == len(QUINE)
    with pytest.raises(lf.DataError, match="2 columns named 'Sex'"):
        lf.lm("Days ~ Sex", frame)


def test_lazy_rows_line_up_with_the_users_table():
    labelled = QUINE.set_axis([f"r{at:03}" for at in range(len(QUINE))])
    frame = dd.from_pandas(labelled, npartitions=4)
    frame = frame[frame["Days"] > 50]
    lazy = lazy_rows(open_data(frame, chunk_rows=2), lambda chunk: chunk.to_pandas(["Days"]) * 2)
    assert (lazy.npartitions, lazy.divisions) == (4, frame.divisions)
    both = frame.assign(twice=lazy["Days"]).compute()
    assert_series_equal(both["twice"], both["Days"] * 2.0, check_names=False)
    some = lazy_rows(open_data(frame), lambda chunk: chunk.to_pandas(["Days"]).query("Days > 60"))
    assert_frame_equal(some.compute(), both[["Days"]].query("Days > 60") * 1.0)
