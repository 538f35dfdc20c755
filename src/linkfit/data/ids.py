"""Refuse a column of ids in which one group has two spellings, or missing ids make a group.

These are the checks that text gets as a predictor, for any number of distinct values.
"""

from functools import partial

import numpy as np
from pandas.util import hash_array

from linkfit.arrays import Booleans, Floats
from linkfit.data.groups import Keys, Members, in_passes
from linkfit.data.source import Source
from linkfit.data.table import Table
from linkfit.errors import DataError, counted, listing, read_option

# What is totalled for the ids that fold alike: the spellings met, a hash of each and its square,
# and how many of them are of each kind.
_MET, _HASH, _SQUARE, _BLANK, _NA, _PLACE, _DIGITS, _WORD = range(_WIDTH := 8)


def check_ids(data: Source[Table], name: str, role: str) -> None:
    """Check the column that names clusters, strata or the like, unless it is categorical."""
    holds = data.ask(lambda table: table[name].kind if name in table else None)
    if holds == "number":
        data.metadata.check_spellings(name, "write them alike in the file")
    if holds != "text":
        return
    counts, examples = np.zeros(_WIDTH, dtype=int), dict[int, int]()
    spellings = partial(_spellings, name)
    for more, keys in in_passes(data, spellings, _kinds, width=_WIDTH, names=[name]):
        counts, examples = counts + more, keys | examples
    apart = "If they are different, give the column a categorical dtype."
    if counts[_HASH]:
        raise DataError(
            f"The {role} column {name!r} has ids that differ only in letter case, padding or the "
            f"form of their characters: {_cited(data, name, examples[_HASH])[1]}. Correct the "
            f"cells, so that each has one spelling. {apart}"
        )
    # NA may be Namibia, and a word is odd only among ids that are numbers.
    is_odd = {_BLANK: True, _NA: not counts[_PLACE], _WORD: counts[_DIGITS] > 2 * counts[_WORD]}
    for kind in (kind for kind in is_odd if is_odd[kind] and counts[kind]):
        word, cited = _cited(data, name, examples[kind])
        raise DataError(
            f"The {role} column {name!r} holds {cited}, which may mean that the id is missing. If "
            f"so, make those cells missing, as with {read_option('missing', word)}. If it is an "
            "id, give the column a categorical dtype."
        )


def _keyed(name: str, table: Table) -> tuple[list[str], Keys, list[Booleans]]:
    """The ids in a chunk, a key that those share which may be the same, and their kinds."""
    from linkfit.data.ambiguity import describe_ids  # which loads all the readers

    factor = table[name].factor
    ids = [factor.levels[code] for code in np.flatnonzero(factor.occurs).tolist()]
    folded, *kinds = describe_ids(ids)
    return ids, hash_array(folded, categorize=False), kinds


def _spellings(name: str, table: Table) -> Members:
    ids, keys, kinds = _keyed(name, table)
    own = (hash_array(np.array(ids, dtype=object), categorize=False) % 65_521).astype(float)
    return Members(keys, np.column_stack([np.ones(len(ids)), own, own**2, *kinds]).__getitem__)


def _kinds(keys: Keys, totals: Floats) -> tuple[list[int], dict[int, int]]:
    """How many ids there are of each kind, and the key of one. Twins stand at `_HASH`."""
    found, mean = totals > 0, totals[:, _HASH] / totals[:, _MET]
    found[:, _HASH] = totals[:, _SQUARE] / totals[:, _MET] != mean**2
    examples = {kind: int(keys[own.argmax()]) for kind, own in enumerate(found.T) if own.any()}
    return found.sum(axis=0).tolist(), examples


def _cited(data: Source[Table], name: str, key: int) -> tuple[str, str]:
    """The first spelling with a key; and all of them, each with its count and its first row."""

    def find(table: Table) -> list[tuple[str, int, str]]:
        (ids, keys, _), factor = _keyed(name, table), table[name].factor
        words = (ids[at] for at in np.flatnonzero(keys == key))
        rows = ((word, factor.codes == factor.levels.index(word)) for word in words)
        return [(word, int(own.sum()), table.first_row(own)) for word, own in rows]

    found: dict[str, tuple[int, str]] = {}
    for word, rows, first in data.sum(find):
        earlier = found.get(word, (0, first))
        found[word] = earlier[0] + rows, earlier[1]
    cited = (f"{word[:60]!r} ({counted(n, 'row')}, first: {at})" for word, (n, at) in found.items())
    return next(iter(found)), listing(cited, most=3)
