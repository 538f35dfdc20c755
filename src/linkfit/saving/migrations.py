"""Bring the content of a file in an earlier version of the format up to the present one."""

from linkfit.saving.numbers import Json


def upgraded(model: Json, version: int) -> Json:
    """The same model, as this release would have written it."""
    for step in _STEPS[version - 1 :]:
        model = step(model)
    return model


def _from_version_1(model: Json) -> Json:
    """Of the way in which the fitted file was written, it kept only the codes for missing."""
    codes = model.pop("missing_codes")
    model["design"]["notation"] = {"missing": codes} if codes else None
    return model


_STEPS = [_from_version_1]
