"""Bring the content of a file in an earlier version of the format up to the present one."""

from math import isclose, log

from linkfit.saving.numbers import Json


def upgraded(model: Json, version: int) -> Json:
    """The same model, as this release would have written it."""
    for step in _STEPS[version - 1 :]:
        model = step(model)
    model["coefficients"].setdefault("signed_roots", None)
    if "estimates_risks" not in model:
        model["estimates_risks"] = _estimated_risks(model)
    return model


def _estimated_risks(model: Json) -> bool:
    """For a file that does not say. Poisson's null deviance shows it, as ``y log y`` is then 0."""
    formula, null = model["design"]["formulas"][0], model["statistics"]["null_model"]
    weight, mean = (float(model["totals"][name]) for name in ("weight", "mean_response"))
    if model["family"]["name"] not in ("poisson", "quasipoisson") or formula["offsets"]:
        return False
    if not (null and 0 < mean <= 1):
        return False
    each = -mean * log(mean) if formula["intercept"] else 1 - mean
    return isclose(float(null["deviance"]), 2 * weight * each, rel_tol=1e-9)


def _from_version_1(model: Json) -> Json:
    """Of the way in which the fitted file was written, it kept only the codes for missing.

    The outline of a separated fit was a single ellipsoid, within the cone and not around it.
    """
    if outline := (model["separation"] or {}).get("outline"):
        centre, axes = outline.pop("centre"), outline.pop("axes")
        ellipsoid = {"centre": centre, "axes": axes, "free": [[] for _ in centre]}
        outline.update(ellipsoids=[ellipsoid], encloses=False, level_facets=[])
    codes = model.pop("missing_codes")
    model["design"]["notation"] = {"missing": codes} if codes else None
    return model


_STEPS = [_from_version_1]
