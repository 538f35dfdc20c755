"""The left side of a formula that suits any family, for tests that loop over them all."""

import linkfit as lf


def response_for(family, amounts="amounts", counts="counts", trials="trials", classes="classes"):
    """An expression in columns of positive amounts, counts, 0/1 trials and classes."""
    family = lf.families.as_family(family)
    if family.support == "proportions":
        return f"I({amounts} / ({amounts} + 5))"
    if family.name == "tweedie":
        return f"I({amounts} * ({trials} > 0))"
    if family.excludes_zero:
        return f"I({counts} + 1)"
    if family.name == "beta_binomial":
        return f"cbind({counts}, 6 - 4 * ({trials} > 0))"
    columns = {"amounts": amounts, "counts": counts, "trials": trials, "classes": classes}
    return columns[family.support]
