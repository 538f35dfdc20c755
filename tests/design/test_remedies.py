"""The formula that a message offers works, and gives what the message promises."""

import numpy as np
import pandas as pd
import pytest
from design.matrices import learn, matrix, names

from linkfit.errors import LinkfitError


@pytest.mark.parametrize(
    ("values", "refused", "remedy", "expected"),
    [
        (["b", "", "a", "NA"], "`a b`", "ifelse(`a b` %in% c('', 'NA'), NA, `a b`)", [1, 0]),
        (["b", "", "b"], "`a b`", "factor(`a b`)", [1, 0, 1]),
        (["m", "f", "M "], "trimws(`a b`)", "tolower(trimws(`a b`))", [1, 0, 1]),
        (["aa", "Aa"], "`a b`", "factor(`a b`, levels=c('aa', 'Aa'))", [0, 1]),
        (["1", "2", "4", "no"], "`a b`", "as.numeric(`a b`)", [1, 2, 4]),
        (["02/01/1970", "01/02/1970"], "`a b`", "as.Date(`a b`, '%d/%m/%Y')", [1, 31]),
        (pd.Categorical([5, 9]), "as.numeric(`a b`)", "as.numeric(factor(`a b`))", [1, 2]),
        (pd.Categorical([5, 9]), "as.numeric(`a b`)", "as.numeric(as.character(`a b`))", [5, 9]),
        ([2, 3], "`a b`:`a b`", "I(`a b` * `a b`)", [4, 9]),
    ],
)
def test_a_remedy_can_be_followed(values, refused, remedy, expected):
    data = {"y": range(len(values)), "a b": values}
    with pytest.raises(LinkfitError) as caught:
        learn(f"y ~ {refused}", data)
    assert remedy in str(caught.value)
    assert matrix(learn(f"y ~ {remedy}", data), data)[:, 1].tolist() == expected


def test_rows_outside_the_breaks_can_be_left_out():
    data = {"y": range(4), "x": [1, 7, 12, 10]}
    design = learn("y ~ cut(ifelse(x <= 10, x, NA), c(0, 5, 10))", data)
    assert matrix(design, data)[:, 1].tolist() == [0, 1, 1]


def test_missing_values_can_be_a_level():
    data = {"y": range(3), "x": [1, np.nan, 2]}
    assert names(learn("y ~ ifelse(is.na(x), 'missing', x)", data))[2].endswith("[missing]")
