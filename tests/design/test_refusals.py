"""Bad formulas and bad values are refused in words that say what, where and what to do."""

import numpy as np
import pandas as pd
import pytest
from design.matrices import GRAMMAR, learn, new_matrix

from linkfit.errors import DataError, FormulaError, OptionError
from linkfit.formula.terms import update_formula

DATA = GRAMMAR.assign(
    **{"blood-pressure": 1.0},
    day=pd.date_range("2020-01-01", periods=120),
    stamp=pd.date_range("2020-01-01", periods=120, tz="UTC"),
    sex=["Male", "male", "female"] * 40,
    dose=[*map(str, range(119)), "refused"],
    typed=["01/02/2020", "03/04/2020"] * 60,
    same="one",
    grade=pd.Categorical([10, 20, 50] * 40),
    ratio=[*[1.0] * 17, np.inf, *[1.0] * 100, -np.inf, 2.0],
    empty=np.nan,
).set_axis(range(100, 220))


def message(error, formula, data=DATA, **options):
    with pytest.raises(error) as caught:
        learn(formula, data, chunk_rows=50, **options)
    return str(caught.value)


@pytest.mark.parametrize(
    ("formula", "words"),
    [
        (None, "A formula is text"),
        ("y = x", "needs a ~"),
        ("~ x", "needs a response"),
        ("y ~", "ends where a name or a value should be"),
        ("y ~ x + * z", "There is a '*' where"),
        ("y ~ log(x", "ends where a ')' should be"),
        ("y ~ x)", "This ')' is out of place"),
        ("y ~ x ~ z", "This '~' is out of place"),
        ("y ~ body mass", "A name with spaces goes in `back quotes`"),
        ("y ~ blood-pressure", "needs back quotes: `blood-pressure`"),
        ("y ~ I((k = 2))", "A comparison is written =="),
        ("y ~ I(a == 'p)", "never closed"),
        ("y ~ I(a == \u201cp\u201d)", "curly"),
        ("y ~ d$x", "without the $"),
        ("y ~ I(k % 2)", "%in%, %% and %/%"),
        ("y ~ x; z", "cannot contain ';'"),
        ("y ~ I(1 < x < 3)", "cannot be chained"),
        ("y ~ sepal.length", "no column 'sepal.length'. Did you mean 'Sepal.Length'?"),
        ("y ~ . - nothing", "no column 'nothing'. Its columns are 'y', 'x'"),
        ("y ~ log(nothing) - log(nothing)", "no column 'nothing'"),
        ("y ~ . - factor(k)", "no term factor(k) to remove"),
        ("y ~ x - z", "no term z to remove"),
        ("y ~ x + log(z) - z", "no term z to remove. Did you mean log(z)?"),
        ("y ~ x:x", "write I(x * x)"),
        ("y ~ addNA(a)", "Write ifelse(is.na(x), 'missing', x)"),
        ("y ~ te(x, z)", "ns(x, 3) * ns(z, 3) if they interact"),
        ("y ~ x + strata(a)", "y ~ x | set, with method='conditional'"),
        ("y ~ x + ar1(0 + x | a)", "GEE with correlation='ar1'"),
        ("y ~ i(a, x)", "x:factor(g)"),
        ("y ~ rank(x)", "If not, compute it first"),
        ("y ~ poly(x, z, degree = 2)", "takes one variable"),
        ("y ~ rev(x)", "not a column"),
        ("y ~ months(typed)", "dates are needed, but 'typed' holds text"),
        ("y ~ format(stamp, '%H')", "tz_localize(None)"),
        ("y ~ x - offset(z)", "no term offset(z) to remove"),
        ("y ~ x^2", "write I(x^2)"),
        ("y ~ log(z)**2", "write I(log(z)^2)"),
        ("y ~ (x + z)^0.5", "must be a whole number"),
        ("y ~ x * x", "write I(x * x)"),
        ("y ~ 1/x", "write I(1/x)"),
        ("y ~ x + 2", "2 is not a term"),
        ("y ~ 'x'", "Quoted text is not a term"),
        ("y ~ x + y", "y is the response"),
        ("y ~ z + x > 2", "would be read as one condition"),
        ("y ~ !flag + x", "would be read as one condition"),
        ("y ~ x + 1 || a", "goes in parentheses"),
        ("y ~ x | a | b", "can have one |"),
        ("y ~ x | a * b", "crossed by ^"),
        ("y ~ x | a + offset(z)", "go before the bar"),
        ("y ~ x | y", "cannot be absorbed"),
        ("y ~ x | a - b", "no set b to remove"),
        ("y ~ x | poly(z, 2)", "not one column of groups"),
        ("y ~ (1 | b) | a", "both random and absorbed"),
        ("y ~ x:(1 | a)", "cannot be in an interaction"),
        ("y ~ (1 | a | b)", "has one bar"),
        ("y ~ ((1 | a) | b)", "has one bar"),
        ("y ~ (0 | a)", "is empty"),
        ("y ~ (x | 1)", "column of groups"),
        ("y ~ (1 | poly(x, 2))", "not one column of groups"),
        ("y ~ (offset(x) | a)", "cannot be part of a random effect"),
        ("y ~ (s(x) | a)", "cannot be a random slope"),
        ("y ~ (1 | a) + (x | a)", "(0 + x | a)"),
        ("y ~ x + (1 | a) - (1 | b)", "no term (1 | b) to remove"),
        ("y ~ a * offset(z)", "cannot be in an interaction"),
        ("y ~ log(offset(z))", "a term of its own"),
        ("y ~ offset(x, z)", "takes one expression"),
        ("y ~ offset(poly(x, 2))", "one number for each row"),
        ("y ~ log(.)", "only be used as a term"),
        ("y ~ mean(x)", "the same in every row"),
        ("cbind(x, y, z) ~ a", "has 3 columns"),
        ("y ~ sqr(x)", "cannot call 'sqr'. Did you mean 'sqrt'?"),
        ("y ~ np.var(x)", "cannot call 'np.var'"),
        ("y ~ __import__('os')", "cannot call '__import__'"),
        ("y ~ I(x, z)", "takes one expression"),
        ("y ~ log()", "x must be given"),
        ("y ~ pmin()", "at least one argument"),
        ("y ~ sqrt(x, 2)", "too many arguments"),
        ("y ~ poly(x, dgree = 2)", "no argument 'dgree'. Did you mean 'degree'?"),
        ("y ~ poly(x, d = 2, degree = 2)", "degree is given twice"),
        ("y ~ poly(x, z)", "degree must be fixed, but z varies by row"),
        ("y ~ poly(x, 1.5)", "a whole number, 1 or more"),
        ("y ~ poly(x, 1:2)", "one number"),
        ("y ~ poly(x, 'two')", "must be numbers"),
        ("y ~ poly(x, Inf)", "must be finite"),
        ("y ~ poly(x, 2, 3)", "raw must be TRUE or FALSE"),
        ("y ~ poly(flag, 2)", "different values of 'flag', which is 2"),
        ("y ~ poly(x * 1e200, 2)", "Rescale it"),
        ("y ~ poly(3, 2)", "a column is needed"),
        ("y ~ log(poly(x, 2))", "has several columns"),
        ("y ~ log(z, 1)", "base must be above 0"),
        ("y ~ I(x + 'a')", "numbers are needed, not text"),
        ("y ~ I(x + log(-1))", "the result is undefined"),
        ("y ~ I(x:z)", "':' makes a sequence"),
        ("y ~ I(a == c('p', 'q'))", "use %in%"),
        ("y ~ I(k %in% 1:2 + 1:3)", "is a list"),
        ("y ~ cut(x, 1:2 + 1:3)", "differ in length"),
        ("y ~ I(x %in% z)", "needs a list of fixed values"),
        ("y ~ I(x - max(x, 0))", "use pmin or pmax"),
        ("y ~ c(x, z)", "use cbind()"),
        ("y ~ I(x > quantile(x, 50))", "between 0 and 1"),
        ("y ~ cut(x, seq(1, 5, -1))", "by must be nonzero"),
        ("y ~ cut(x, seq(1, 5, 1, 2))", "not both"),
        ("y ~ I(a == 'P')", "'a' is never 'P'. Did you mean 'p'?"),
        ("y ~ I(factor(a) > 'p')", "not ranked"),
        ("y ~ I(ordered(k) > 99)", "'99' is not a level"),
        ("y ~ I(day > '1/2/2020')", "as '2024-01-31' is"),
        ("y ~ I(stamp > '2020-02-01')", "as '2024-01-31 09:00+01:00' is"),
        ("y ~ I(stamp > day)", "cannot be compared"),
        ("y ~ as.Date(typed, '%d/%m')", "must have a year"),
        ("y ~ as.numeric(a)", "no value of 'a' is a number"),
        ("y ~ as.numeric(grade)", "as.numeric(as.character(grade))"),
        ("y ~ factor(sex, levels = c('femal', 'male'))", "is never 'femal', while the rows with"),
        ("y ~ factor(a, levels = c('p', 'p'))", "a level twice"),
        ("y ~ factor(a, levels = c('p', NA))", "cannot contain NA"),
        ("y ~ factor(a, labels = 1:2)", "2 labels for 3 levels"),
        ("y ~ relevel(a)", "ref must be given"),
        ("y ~ relevel(a, c('p', 'q'))", "ref must be one value"),
        ("y ~ relevel(a, 'P')", "no level 'P'. Did you mean 'p'?"),
        ("y ~ relevel(factor(k), 2)", "could be the level '2', or the level in position 2"),
        ("y ~ C(a, deviation)", "no contrast 'deviation'"),
        ("y ~ C(a, sum, base = 2)", "only treatment contrasts"),
        ("y ~ C(a, Sum(omit = 'p'))", "no argument 'omit'"),
        ("y ~ C(a, Sum('p'))", "only treatment contrasts"),
        ("y ~ cut(x)", "breaks must be given"),
        ("y ~ cut(x, c(1, 1, 2))", "not all different"),
        ("y ~ cut(x, 3, labels = c('a', 'b'))", "2 labels for 3 intervals"),
        ("y ~ scale(x * 0 + 0.1)", "would be divided by 0"),
        ("y ~ scale(x * 1e200)", "too large to be scaled"),
        ("y ~ bs(x, df = 2)", "df must be a whole number, 3 or more"),
        ("y ~ ns(x * 0, 2)", "needs a range"),
        ("y ~ ns(x, knots = 50)", "inside the boundary"),
        ("y ~ ns(x, Boundary.knots = 1)", "two numbers"),
        ("y ~ ns(pmax(x, 3.5), 3)", "every knot falls there"),
    ],
)
def test_a_bad_formula(formula, words):
    assert words in message(FormulaError, formula)


@pytest.mark.parametrize(
    ("formula", "words"),
    [
        ("y ~ ratio", "'ratio' is infinite in 2 of 120 rows (first: row 117)"),
        ("ratio ~ x", "'ratio' is infinite in 2 of 120 rows"),
        ("y ~ offset(ratio)", "'ratio' is infinite in 2 of 120 rows"),
        ("y ~ scale(ratio)", "'ratio' is infinite in 2 rows (first: row 117)"),
        ("y ~ log(k)", "'log(k)' is infinite in 9 of 120 rows (first: row 149). A logarithm"),
        ("y ~ ns(log(k), 2)", "'log(k)' is infinite in 9 rows"),
        ("y ~ sqrt(x)", "'sqrt(x)' is undefined in"),
        ("y ~ I(log(x) > 0)", "'log(x)' is undefined in"),
        ("y ~ factor(round(sqrt(x)))", "'sqrt(x)' is undefined in"),
        ("y ~ as.integer(sqrt(x))", "'sqrt(x)' is undefined in"),
        ("y ~ ifelse(x < 1, sqrt(x), NA)", "'sqrt(x)' is undefined in"),
        ("k/k ~ x", "'k/k' is undefined in 9 of 120 rows"),
        ("y ~ cut(k, c(0, 3, 8))", "include.lowest = TRUE"),
        ("y ~ as.Date(typed)", "Give the format"),
        ("y ~ same", "'same' has only one level, 'one', in the 120 rows,"),
        ("y ~ is.na(gap) + gap", "only one level, 'False', in the 117 rows that have no missing"),
        ("y ~ empty + gap", "None of the 120 rows is complete. Values are missing for 'empty' in"),
        ("y ~ scale(empty)", "'empty' has no values"),
        ("y ~ ns(x, 3, Boundary.knots = c(90, 91))", "none lies from 90 to 91"),
        ("y ~ log(a)", "log(a) needs numbers, but 'a' holds text"),
        ("y ~ I(x - mean(factor(k)))", "'factor(k)' holds categories"),
        ("y ~ offset(a)", "An offset needs numbers"),
        ("y ~ sex", "tolower(sex)"),
        ("y ~ trimws(sex)", "tolower(trimws(sex))"),
        ("sex ~ x", "tolower(sex)"),
        ("y ~ factor(sex)", "tolower(sex)"),
        ("y ~ I(sex == 'male')", "tolower(sex)"),
        ("y ~ factor(sex, levels = c('female', 'male'))", "tolower(sex)"),
        ("y ~ dose", "'refused' (1 row, first: row 219)"),
        ("y ~ log(dose)", "'refused'"),
        ("y ~ I(dose > 3)", "'refused'"),
        ("y ~ typed", "as.Date(typed, '%d/%m/%Y')"),
        ("y ~ I(typed > '01/03/2020')", "as.Date(typed, '%d/%m/%Y')"),
    ],
)
def test_bad_values(formula, words):
    assert words in message(DataError, formula)


@pytest.mark.parametrize(
    ("extras", "words"),
    [
        ({"weights": "k - 1"}, "'k - 1' is negative in 9 of 120 rows (first: row 149)"),
        ({"frequency": "k - 1"}, "'k - 1' is negative in 9 of 120 rows"),
        ({"frequency": "z"}, "'z' is not a whole number in 120 of 120 rows (first: row 100)"),
        ({"frequency": "0"}, "no rows with a frequency"),
        ({"weights": "abs(ratio)"}, "'ratio' is infinite in 2 of 120 rows"),
        ({"event": "a"}, "event= needs numbers, but 'a' holds text"),
    ],
)
def test_bad_extras(extras, words):
    assert words in message(DataError, "y ~ scale(x)", extras=extras)


@pytest.mark.parametrize(
    ("formula", "change", "words"),
    [
        ("y ~ a", {"a": "P"}, "'a' has the level 'P' (first: row 100), which the model has not"),
        ("y ~ factor(k)", {"k": 2.5}, "'k' has the level '2.5'"),
        ("y ~ factor(a, levels = c('p', 'q'))", {"a": "s"}, "'a' has the level 's'"),
        ("y ~ interaction(a, b)", {"b": "w"}, "'b' has the level 'w'"),
        ("y ~ x", {"x": "high"}, "'x' held numbers when the model was fitted, but here it holds"),
        ("y ~ x", {"x": "1.234"}, "such as '1.234', and its decimal mark is in doubt. Use"),
        ("y ~ log(z)", {"z": "1,5"}, "its decimal mark is in doubt"),
        ("y ~ flag", {"flag": 2}, "such as '2', in 120 rows"),
        ("y ~ day", {"day": 18_000}, "'day' held dates"),
        ("y ~ x", {"x": np.inf}, "'x' is infinite in 120 rows"),
        ("y ~ log(z)", {"z": -1}, "'log(z)' is undefined"),
        ("y ~ cut(z, 3)", {"z": 50}, "outside the breaks"),
    ],
)
def test_bad_new_data(formula, change, words):
    design = learn(formula, DATA)
    with pytest.raises(DataError) as caught:
        new_matrix(design, DATA.assign(**change))
    assert words in str(caught.value)


def test_a_mistake_is_pointed_at():
    assert message(FormulaError, "y ~ x + lgo(z)").splitlines()[1:] == [
        "    y ~ x + lgo(z)",
        "            ^",
    ]
    _, line, caret = message(FormulaError, "y ~\n" + "x + " * 500 + "@\x1b" + " + z" * 50).split(
        "\n"
    )
    assert line[caret.index("^")] == "@" and len(line) < 100 and line.isprintable()


def test_the_rest():
    assert "reset_index()" in message(FormulaError, "y ~ a", GRAMMAR.set_index("a"))
    assert "has no rows" in message(DataError, "y ~ x", GRAMMAR[:0])
    assert "no column 'id'" in message(DataError, "y ~ x", required=["id"])
    assert "start it with the ~" in message(FormulaError, "y ~ x", parts={"zero": "y ~ x"})
    clash = {"y": [1, 2], "a": ["p.q", "p"], "b": ["r", "q.r"]}
    assert "Give another sep" in message(FormulaError, "y ~ interaction(a, b)", clash)
    with pytest.raises(DataError, match="no column 'x'"):
        new_matrix(learn("y ~ x"), GRAMMAR[["z"]])
    with pytest.raises(FormulaError, match="no term k to remove"):
        update_formula("y ~ factor(k)", ". ~ . - k")
    with pytest.raises(FormulaError, match="by its columns before updating"):
        update_formula("y ~ .", ". ~ . - k")
    with pytest.raises(OptionError, match="no contrast"):
        learn("y ~ a").with_contrasts("deviation")
