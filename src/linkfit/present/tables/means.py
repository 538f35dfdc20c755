"""Arrange and explain marginal means, for their table or their plot."""

from collections.abc import Iterator, Mapping

import pandas as pd

from linkfit.errors import listing

ADJUSTMENTS = {
    "tukey": "Tukey's adjustment",
    "bonferroni": "Bonferroni's adjustment",
    "sidak": "Sidak's adjustment",
    "holm": "Holm's adjustment",
    "fdr": "adjusted for the false discovery rate",
    "none": "not adjusted for multiplicity",
}


def group_families(frame: pd.DataFrame) -> pd.DataFrame:
    """Put together the rows that were compared as a family, with their group's columns first."""
    within = frame.attrs.get("letters_within") or frame.attrs.get("adjust_within")
    if not within or not (keys := [name for name in ["outcome", *within] if name in frame]):
        return frame
    groups = frame.groupby(keys, sort=False, observed=True).ngroup().to_numpy()
    columns = [*keys, *frame.columns.drop(keys)]
    return frame.iloc[groups.argsort(kind="stable")][columns].reset_index(drop=True)


def describe_means(frame: pd.DataFrame, labels: Mapping[str, str]) -> Iterator[str]:
    """Describe the balanced grid and the letters that a result's ``attrs`` record, if any."""
    attrs = frame.attrs

    def named(names: list[str]) -> str:
        return listing((labels.get(name, name) for name in names), most=12)

    if over := attrs.get("averaged_over"):
        link = attrs.get("averaged_on", "identity")
        scale = f" on the {link} scale" * (link != "identity")
        yield f"Averaged{scale} over {named(over)}, with equal weight for each level."
    if held := attrs.get("held_at"):
        pairs = (f"{labels.get(n, n)} = {labels.get(f'{n}[{v}]', v)}" for n, v in held.items())
        yield f"Held at {listing(pairs, most=12)}."
    if (within := attrs.get("letters_within")) is not None and "letters" in frame:
        start = f"Within each level of {named(within)}, means" if within else "Means"
        alpha = f"{1 - attrs['level']:.10g}".removeprefix("0")
        yield (
            f"{start} that share a letter do not differ significantly "
            f"(p ≥ {alpha}, {ADJUSTMENTS[attrs['letters_adjust']]})."
        )
        if (frame["letters"] == "").any():
            yield "A mean with no letter could not be tested."
