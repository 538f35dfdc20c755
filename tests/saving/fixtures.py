"""Write the file of each kind of model that has none yet, with the numbers that it must give.

Run ``python -m saving.fixtures`` in ``tests/``. Files that exist stand for those in users'
hands, so they are never written again: if a test of one fails, it is the reader that is wrong.
"""

import json
import warnings

import numpy as np
from saving.kinds import FILES, KINDS, new_rows

import linkfit as lf


def numbers(fit):
    """What a model must give for ever, by name. Words and layout are free to improve."""
    columns = ["estimate", "std_error", "conf_low", "conf_high"]
    if fit.method == "conditional":
        predictions = []
    elif fit.absorbed:  # whose uncertainty needs the rows
        predictions = fit.predict(new_rows())
    else:
        predictions = lf.predictions(fit, new_rows())[columns]
    found = {
        "tidy": fit.tidy().drop(columns="term"),
        "measures": [fit.nobs, fit.df_resid, fit.deviance, fit.null_deviance, fit.dispersion],
        "constants": list(fit.constants.values()),
        "log_likelihood": fit.statistics.loglik,
        "aic": fit.statistics.aic,
        "predictions": predictions,
    }
    return {name: np.ravel(np.asarray(each, dtype=float)).tolist() for name, each in found.items()}


def main():
    warnings.simplefilter("ignore", lf.SeparationWarning)
    for name, kind in KINDS.items():
        path, beside = FILES / f"{name}.json", FILES / "expected" / f"{name}.json"
        if path.exists() or beside.exists():
            continue
        fit = kind.plain
        expected = numbers(fit) | {"fitted": np.ravel(fit.fitted[:5]).tolist()}
        with beside.open("x", encoding="utf-8") as file:
            print(json.dumps({"terms": fit.coef.index.tolist(), **expected}), file=file)
        print(f"Wrote {fit.save(path).name}")


if __name__ == "__main__":
    main()
