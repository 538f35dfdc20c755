"""What was imputed in some completed tables, and which parts of a model the imputations ignored.

`impute` leaves a record in each table's ``attrs``, which survives selecting rows and adding
columns. Of tables from elsewhere, all that is known is where they differ.
"""

from collections.abc import Collection, Iterator, Mapping, Sequence
from math import inf
from typing import Any

import numpy as np
import pandas as pd

from linkfit.design.design import Design
from linkfit.design.model_matrix import Term
from linkfit.errors import LinkfitWarning, listing
from linkfit.fitting.fit import Fit
from linkfit.fitting.notes import Note
from linkfit.formula.expressions import columns_of
from linkfit.messages import in_python, mention

RECORD = "imputation"
"""The key of the record in a table's ``attrs``."""


def make_record(
    rows: int, counts: Mapping[str, int], unused: Collection[str], structure: Collection[str]
) -> dict[str, Any]:
    """The record of an imputation, in types that a Parquet file can keep.

    ``unused`` are the columns that predicted nothing, and ``structure`` is from `structure_of`.
    """
    return {
        "rows": rows,
        "counts": dict(counts),
        "unused": sorted(unused),
        "structure": sorted(structure),
    }


def structure_of(design: Design) -> dict[str, tuple[str, set[str]]]:
    """The parts of a model that regressions on single columns would not preserve.

    They are its interactions, curves, groups and random slopes. Each has a key that does not depend
    on how it is written, then a name for messages, and the columns that it reads.
    """
    found = {}
    for part in design.parts.values():
        for term in (term for term in part.terms if is_compound(design, term)):
            found[" * ".join(sorted(term.variables))] = term.label, set(term.variables)
    everything = set(model_columns(design))
    for name in design.inputs.required:
        found[group_key([name])] = f"the clusters of {name}", everything
    for grouping in *design.groupings, *design.absorbed:
        key = group_key(grouping.data_columns(design.inputs))
        found[key] = f"the groups of {grouping.name}", everything
        for term in (each for random in grouping.terms for each in random.matrix.terms):
            name = f"the random slope of {term.label}"
            found[f"{' * '.join(sorted(term.variables))} {key}"] = name, set(term.variables)
    return found


def group_key(columns: Collection[str]) -> str:
    """The key in `structure_of` of the groups that these columns define."""
    return f"| {' * '.join(sorted(columns))}"


def is_compound(design: Design, term: Term) -> bool:
    """Whether a term is an interaction, or part of a curve in a number."""
    if len(term.variables) != 1:
        return len(term.variables) > 1
    terms = (each for part in design.parts.values() for each in part.terms)
    labels = {each.label for each in terms if each.variables == term.variables}
    return not design.variables[term.variables[0]].levels and len(labels) * len(term.columns) > 1


def model_columns(design: Design) -> list[str]:
    """The columns of the data that a model reads, with the response's first."""
    read = (name for each in design.inputs.expressions.values() for name in columns_of(each))
    return list(dict.fromkeys([*design.response.variables, *read]))


def count_imputed(fits: Sequence[Fit]) -> dict[str, int]:
    """For each of the model's columns that has any, the number of imputed values.

    Without a record, it is the number that differ between the tables.
    """
    names, record = model_columns(fits[0].design), _record_of(fits[0])
    first, *others = (
        pd.concat(fit.model.data.each(lambda table: table.to_pandas(names))) for fit in fits
    )
    differs = np.zeros(first.shape, dtype=bool)
    for other in (each for each in others if len(each) == len(first)):
        differs |= other.to_numpy(object, na_value=inf) != first.to_numpy(object, na_value=inf)
    known = record["counts"] if record and record["rows"] == len(first) else {}
    found = zip(names, differs.sum(axis=0).tolist(), strict=True)
    return {name: most for name, count in found if (most := max(count, known.get(name, 0)))}


def ignored_structure(fit: Fit, imputed: Collection[str]) -> Iterator[Note]:
    """A warning if `impute` drew this model's values without regard to some of its terms."""
    if not imputed or (record := _record_of(fit)) is None:
        return
    response = set(fit.design.response.variables)
    structure = structure_of(fit.design)
    ignored = [
        name
        for key, (name, columns) in structure.items()
        if key not in record["structure"] and not (columns | response).isdisjoint(imputed)
    ]
    used = [*response, *fit.design.variables]
    if ignored := [*ignored, *(name for name in used if name in record["unused"])]:
        again = in_python("lf.impute")
        groups = f" and {mention('cluster')}" * bool(fit.design.inputs.required)
        yield Note(
            f"The imputations ignored {listing(dict.fromkeys(ignored))}, and so bias those "
            f"effects towards 0. Impute again, giving {again} this model as "
            f"{mention('formula')}{groups}.",
            LinkfitWarning,
        )


def _record_of(fit: Fit) -> Mapping[str, Any] | None:
    return (fit.model.data.attrs or {}).get(RECORD)
