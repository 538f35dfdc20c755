"""From the sections of a file to a fit."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from linkfit.bayes import Posterior
from linkfit.discriminant import Discriminant
from linkfit.fitting.likelihood import fit_model
from linkfit.fitting.penalised.unquantified import Unquantified
from linkfit.fitting.problem import Model
from linkfit.fitting.response import Totals
from linkfit.inference.covariance.choice import chosen_errors
from linkfit.inference.covariance.sandwich import Errors, with_errors, with_leverages
from linkfit.inference.covariance.survey import Sample
from linkfit.penalised import Penalised
from linkfit.result import Result
from linkfit.saving.absent import absent, no_rows
from linkfit.saving.calls import read_call
from linkfit.saving.classes import read_classes
from linkfit.saving.distributions import read_family
from linkfit.saving.estimates import read_maximum, read_normal
from linkfit.saving.formulas import read_design, withheld
from linkfit.saving.measures import read_coefficients, read_notes, read_record, read_statistics
from linkfit.saving.numbers import Json
from linkfit.saving.penalties import read_shrinkage
from linkfit.saving.posteriors import read_posterior
from linkfit.saving.rows import completed, same_rows, with_rows
from linkfit.saving.separation import Outlined

_METHODS = "ml", "firth", "map", "reml", "lda", "penalised", "nuts", "laplace", "prior"


def read_model(content: Json, text: str) -> Result:
    """The fit without its rows. ``text`` is that of the whole file."""
    maximum = read_maximum(content["estimates"], content["separation"], _model(content))
    coefficients = read_coefficients(content["coefficients"], maximum)
    call, parameters = read_call(content["call"], no_rows()), maximum.optimum.parameters
    words = content["standard_errors"]
    fields: dict[str, Any] = {
        "maximum": maximum,
        "coefficients": coefficients,
        "statistics": read_statistics(content["statistics"], maximum, with_rows=False),
        "method": _METHODS[_METHODS.index(content["method"])],
        "notes": read_notes(content),
        "errors": words and Errors(absent(), None, words),
        "record": read_record(content, text),
        "refit": call,
    }
    if "posterior" in content:
        draws, sampling = read_posterior(content["posterior"], maximum.problem.layout)
        return Posterior(**fields, uncertainty=draws, sampling=sampling)
    if "penalised" in content:
        penalty, width = call.keywords["penalty"], len(coefficients)
        shrinkage = read_shrinkage(content["penalised"], penalty, width)
        return Penalised(**fields, uncertainty=Unquantified.at(parameters), shrinkage=shrinkage)
    fields["uncertainty"] = read_normal(content["covariance"], parameters)
    if "discriminant" in content:
        normals = read_classes(content["discriminant"], maximum.problem.model.design)
        return Discriminant(**fields, normals=normals)
    return Result(**fields)


def reunited(fit: Result, content: Json, data: object, arrays: Mapping[str, object]) -> Result:
    """A fit that `read_model` gave, with its rows. It can then do all that it first could."""
    source = same_rows(data, arrays, fit.design, content)
    call, sample = read_call(content["call"], source), None
    options = call.keywords
    if "survey" in options:
        sample = Sample.of(options["survey"], replace(fit.model, data=source))
        source, _ = sample.weighted(source) or (source, None)
    vcov, cluster, test = map(options.get, ("vcov", "cluster", "test"))
    errors = chosen_errors(vcov, cluster, sample, test, smooths=fit.model.has_smooths)
    design = completed(fit.design, source, withheld(content["design"]))
    model = replace(Model.of(fit.family, design, source), method=fit.model.method)
    if isinstance(fit.maximum.limit, Outlined):  # only the search can find the facets again
        return Result(**vars(with_errors(fit_model(model), errors)), refit=call)
    with model.rows.at_work():
        maximum = with_rows(fit.maximum, model, content.get("log_smoothing"))
        # Only at a maximum of the likelihood does any tool use the information.
        order = 2 if "covariance" in content else 0
        evaluation = maximum.objective.evaluate(fit.parameters, order)
    maximum = replace(maximum, optimum=replace(maximum.optimum, evaluation=evaluation))
    whole = replace(
        fit,
        maximum=maximum,
        statistics=read_statistics(content["statistics"], maximum, with_rows=True),
        errors=errors and replace(errors, words=str(fit.errors)),
        record=None,
        refit=call,
    )
    return with_leverages(whole)


def _model(content: Json) -> Model:
    design, totals = read_design(content["design"]), content["totals"]
    hidden = {
        name: replace(design.variables[name], levels=absent())
        for name in withheld(content["design"])
    }
    family, method = read_family(content["family"]), content["method"]
    usual = "map" if family.needs_prior else "ml"
    return Model(
        family=family.for_response(design.response),
        design=replace(design, variables={**design.variables, **hidden}),
        data=no_rows(),
        rows=no_rows(),
        totals=Totals(
            observations=float(totals["observations"]),
            weight=float(totals["weight"]),
            average=float(totals["mean_response"]),
        ),
        method=method if method in ("firth", "lda", "penalised") else usual,
    )
