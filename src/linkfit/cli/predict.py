"""``linkfit predict``."""

from contextlib import suppress
from typing import Annotated

import numpy as np

import linkfit as lf
from linkfit.cli import options
from linkfit.cli.computing import limited_to
from linkfit.cli.options import flag, option
from linkfit.cli.outputs import check_outputs, wrote
from linkfit.cli.printing import remark, remarking
from linkfit.cli.reading import Reading
from linkfit.errors import OptionError, listing
from linkfit.inference.effects.curves import Curves
from linkfit.inference.rowwise.predictions import scorer


def predict(
    model: options.Model,
    file: options.File,
    *,
    out: Annotated[
        str | None, option("FILE", "Write to this .csv or .parquet file, not standard output.")
    ] = None,
    name: Annotated[str, option("COLUMN", "The new column. Default: prediction.")] = "prediction",
    scale: Annotated[str, option("NAME", "response (the default), or link.")] = "response",
    interval: Annotated[
        str | None, option("NAME", "confidence, for the mean; or prediction, for a new value.")
    ] = None,
    level: options.Level = 0.95,
    weights: Annotated[
        str | None, option("COLUMN", "A new value's weight or trials: a column or a number.")
    ] = None,
    skip_unseen: Annotated[
        bool, flag("--skip-unseen", "Give no prediction for a new level, rather than stop.")
    ] = False,
    reading: Reading,
    threads: options.Threads = None,
    progress: options.Progress = None,
) -> None:
    """Copy a file, with a saved model's predictions beside its rows.

    Every row and column is kept as it was typed. A row that is blank, lacks a value that the model
    needs, or has one that it cannot use, as in log(0), gets an empty prediction.

    \b
    Examples:
      linkfit predict model.json new.csv --out scored.csv
      linkfit predict model.json new.xlsx --interval confidence --level 0.9
      linkfit predict model.json "policies/*.parquet" --out scored.parquet --name risk
    """
    from linkfit.cli.scoring.files import delimiter_for, rereadable, write_scored
    from linkfit.cli.scoring.scores import Scores

    check_outputs({"input": file, "model's": model}, out=out)
    delimiter_for(out)
    if not name.strip():
        raise OptionError("--name cannot be blank.")
    if interval is None and level != 0.95:
        raise OptionError("--level goes with --interval.")
    with remarking():
        fit = lf.load(model)
    if interval and np.isnan(fit.coefficients.estimates(fit.uncertainty).std_error).all():
        raise OptionError("This model has no standard errors, so leave --interval out.")
    score = scorer(fit, scale, interval, level=level, weights=_number_or_name(weights))
    columns = [*fit.design.variables, *filter(None, [weights])]
    like = fit.design.notation and fit.design.notation.restricted_to(columns)
    if like and like.missing:
        words = listing(map(repr, like.missing), conjunction="or")
        remark(f"As in the fit, {words} means missing.")
    with limited_to(threads), rereadable(file) as source:
        data, omitted = reading.open(source, columns, progress=progress, like=like)
        scores = Scores(score, data, omitted, skip_unseen=skip_unseen)
        names = scores.names(name, _endings(fit, scale, interval))
        remark(write_scored(source, reading.options.following(like), scores, names, out))
    if out is not None:
        wrote(f"rows, with {listing(map(repr, names))},", out)


def _endings(fit: "lf.Result", scale: str, interval: str | None) -> list[str]:
    """What tells the new columns apart, such as ``_setosa_low``, in the scorer's order."""
    outcomes = list(Curves(fit.family, scale).links)
    classes = [f"_{outcome}" for outcome in outcomes] if len(outcomes) > 1 else [""]
    parts = ["", "_se", "_low", "_high"] if interval else [""]
    return [each + part for each in classes for part in parts]


def _number_or_name(text: str | None) -> float | str | None:
    with suppress(ValueError):
        return None if text is None else float(text)
    return text
