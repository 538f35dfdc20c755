"""Save a fit as JSON, and load it again. ``docs/reference/file-format.md`` specifies the format.

Every later release must open the files that this one writes. So each section of the file has a
``write_`` and a ``read_`` function, side by side, that spell out its keys: renaming a class or a
field elsewhere changes these functions, and never the file.
"""

import os
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, cast

from linkfit.bayes import Posterior
from linkfit.bootstrapped import Bootstrapped
from linkfit.data.source import Source
from linkfit.data.table import TableChunk
from linkfit.design.design import Design
from linkfit.discriminant import Discriminant
from linkfit.errors import (
    DataError,
    LinkfitError,
    LinkfitWarning,
    OptionError,
    SeparationWarning,
    check_choice,
    counted,
    listing,
    type_name,
    warn_caller,
)
from linkfit.files import write_atomic
from linkfit.fitting.bayes.fit import allowing_variances
from linkfit.fitting.estimators import ABSORBED, ESTIMATORS
from linkfit.fitting.fit import fit_model
from linkfit.fitting.gee.correlation import STRUCTURES
from linkfit.fitting.gee.fit import with_equations
from linkfit.fitting.maximize import Maximum, Solution
from linkfit.fitting.mixed.fit import mixed_estimator
from linkfit.fitting.model import Model, ResponseTotals, default_estimator
from linkfit.fitting.penalties import SmoothingPenalty
from linkfit.fitting.problem import add_estimators_penalty
from linkfit.fitting.uncertainty import Unquantified
from linkfit.formula.expressions import DataColumn
from linkfit.inference.covariance.options import choose_standard_errors
from linkfit.inference.covariance.sandwich import (
    StandardErrors,
    apply_standard_errors,
    restore_leverages,
)
from linkfit.inference.covariance.survey import SurveySample
from linkfit.inference.covariance.survey_design import SurveyDesign, columns_of
from linkfit.inference.posterior.draws import posterior_of
from linkfit.io.sources import is_several_tables, open_data
from linkfit.penalised import Penalised
from linkfit.result import Result
from linkfit.saving.absorbed import read_absorbed, write_absorbed, write_levels
from linkfit.saving.bootstrap import read_resampling, write_resampling
from linkfit.saving.design import UnnamedGrouping, read_design, withheld_columns, write_design
from linkfit.saving.estimates import (
    OVERCONFIDENT_WARNING,
    OutlinedCone,
    is_overconfident,
    read_normal,
    read_solution,
    write_normal,
    write_separation,
    write_solution,
)
from linkfit.saving.file import (
    Json,
    absent,
    columns_read,
    damaged_file_error,
    deserialise,
    fingerprint,
    no_rows,
    read_array,
    read_text,
    serialise,
    write_array,
    write_number,
)
from linkfit.saving.gee import read_working, write_working
from linkfit.saving.measures import (
    read_coefficients,
    read_notes,
    read_record,
    read_statistics,
    write_coefficients,
    write_findings,
    write_statistics,
)
from linkfit.saving.mixed import (
    attach_likelihood,
    attach_posterior,
    read_drawn_effects,
    read_random,
    without_groups,
    write_groups,
    write_random,
)
from linkfit.saving.options import (
    read_call,
    read_classes,
    read_family,
    read_posterior,
    read_shrinkage,
    write_call,
    write_classes,
    write_family,
    write_posterior,
    write_shrinkage,
)
from linkfit.saving.pooled import read_pooled, write_pooled

__all__ = ["load", "save"]

_MALFORMED = ArithmeticError, AttributeError, LookupError, RecursionError, TypeError, ValueError


def save(fit: Result, path: str | os.PathLike[str], *, groups: bool = True) -> Path:
    """Write a fit to a file. See `Result.save`."""
    file = _as_path(path)
    if fit.record and groups:
        return write_atomic(file, fit.record.text)
    content = deserialise(fit.record.text, file) if fit.record else _write_fit(fit, groups=groups)
    if not groups and "pooled" in content:
        content["tables"] = list(map(without_groups, content["tables"]))
    elif not groups:
        content = without_groups(content)
    return write_atomic(file, serialise(content))


def load(
    path: str | os.PathLike[str],
    data: object = None,
    *,
    weights: object = None,
    frequency: object = None,
    event: object = None,
    cluster: object = None,
    subset: object = None,
    offset: object = None,
    time: object = None,
) -> Result:
    """Open a model that `Result.save` wrote, in this release of linkfit or any earlier one.

    It gives the same summary, table, predictions and intervals as it did. The file holds no
    rows, so a tool that needs them, such as `anova`, raises a `MissingRowsError` unless they
    are given here. Nothing in the file is run as code.

    Parameters
    ----------
    path
        The model's file.
    data
        The table or completed tables that were fitted, in any form that `glm` takes. They are
        checked against a digest in the file.
    weights, frequency, event, cluster, subset, offset, time
        With ``data``, those that were given to the fit as arrays, rather than by name.

    Raises
    ------
    ReadError
        If the file is not a model, is damaged, or needs a later release.
    DataError
        If ``data`` is not the table that was fitted.

    Examples
    --------
    >>> import linkfit as lf
    >>> from tempfile import TemporaryDirectory
    >>> births, folder = lf.datasets.load("birthwt"), TemporaryDirectory()
    >>> m = lf.glm("low ~ age + smoke", births, family="binomial")
    >>> path = m.save(f"{folder.name}/model.json")
    >>> lf.load(path).predict({"age": [20], "smoke": [1]}).round(3).tolist()
    [0.44]
    >>> lf.anova(lf.load(path, data=births)).p_value.round(3).tolist()
    [0.112, 0.031]
    >>> folder.cleanup()
    """
    arrays = {"weights": weights, "frequency": frequency, "event": event, "cluster": cluster}
    arrays |= {"subset": subset, "offset": offset, "time": time}
    if data is None and (given := [role for role, each in arrays.items() if each is not None]):
        raise OptionError(f"{given[0]}= also needs data=, the table that was fitted.")
    file = _as_path(path).expanduser()
    text = read_text(file)
    content = deserialise(text, file)
    try:
        fit = _read_fit(content, text)
        resampling = "bootstrap" in content and read_resampling(content["bootstrap"], fit)
    except (*_MALFORMED, LinkfitError) as error:
        reason = f"{error} is missing or misplaced" if type(error) is KeyError else error
        raise damaged_file_error(file, str(reason).rstrip(".")) from error
    if data is not None:
        fit = _attach_data(fit, content, data, arrays)
    elif not fit.fits and is_overconfident(fit, content):
        warn_caller(OVERCONFIDENT_WARNING, SeparationWarning)
    return Bootstrapped.of(fit, resampling, content["standard_errors"]) if resampling else fit


def _as_path(path: object) -> Path:
    if not isinstance(path, str | os.PathLike):
        raise OptionError(
            f"A model's file is given by its path, such as 'model.json', not {type_name(path)}."
        )
    return Path(path)


def _write_fit(fit: Result, *, groups: bool) -> Json:
    """Convert a fit to JSON. What cannot be saved is refused before any work on the rows."""
    if fit.fits:
        tables = [_write_fit(cast(Result, each), groups=groups) for each in fit.fits]
        return {"pooled": write_pooled(fit), "tables": tables}
    family, call = write_family(fit.family), write_call(fit.call)
    totals, roughness = fit.model.totals, fit.statistics.roughness
    rows, digest = fingerprint(fit.model.data, _digest_columns(fit.design, call["options"]))
    content = {
        "family": family,
        "method": fit.method,
        "standard_errors": None if fit.errors is None else str(fit.errors),
        "coefficients": write_coefficients(fit),
        "statistics": write_statistics(fit.statistics),
        **write_findings(fit),
        "call": call,
        "totals": {
            "observations": write_number(totals.observations),
            "weight": write_number(totals.weight),
            "mean_response": write_number(totals.average),
        },
        "digest": {"rows": rows, "sha256": digest},
        "design": write_design(fit.design),
        "estimates": write_solution(fit.solution),
        "separation": write_separation(fit),
    }
    if roughness:
        content["log_smoothing"] = write_array(roughness.log_lambdas)
    if fit.random:
        content |= {
            "random": write_random(fit),
            "groups": write_groups(fit.random) if groups else None,
        }
    if fit.absorbed:
        content["absorbed"] = write_absorbed(fit.absorbed)
        content["groups"] = write_levels(fit) if groups else None
    if fit.working:
        content["working_correlation"] = write_working(fit.working)
    if isinstance(fit, Discriminant):
        content["discriminant"] = write_classes(fit.normals)
    if isinstance(fit, Penalised):
        return content | {"penalised": write_shrinkage(fit.shrinkage)}
    if isinstance(fit, Posterior):
        return content | {"posterior": write_posterior(*posterior_of(fit))}
    if isinstance(fit, Bootstrapped):
        usual, refits = fit.uncertainty.usual, write_resampling(fit.uncertainty.resampling)
        return content | {"covariance": write_normal(usual), "bootstrap": refits}
    return content | {"covariance": write_normal(fit.normal)}


def _read_fit(content: Json, text: str) -> Result:
    """Rebuild a fit, without its rows. ``text`` is that of the whole file."""
    if "pooled" in content:
        fits = [_read_fit(each, serialise(each)) for each in content["tables"]]
        return read_pooled(content["pooled"], fits, text)
    solution = read_solution(
        content["estimates"], content["separation"], _read_rowless_model(content)
    )
    absorbed = None
    if solution.model.estimator is ABSORBED:
        solution, absorbed = read_absorbed(content["absorbed"], content["groups"], solution)
    coefficients = read_coefficients(content["coefficients"], solution)
    call, parameters = read_call(content["call"], no_rows()), solution.parameters
    description, model = content["standard_errors"], solution.model
    fields: dict[str, Any] = {
        "solution": solution,
        "coefficients": coefficients,
        "statistics": read_statistics(content["statistics"], solution, None, with_rows=False),
        "estimator": model.estimator
        if model.design.groupings or absorbed
        else ESTIMATORS[content["method"]],
        "absorbed": absorbed,
        "notes": read_notes(content),
        "errors": description and StandardErrors(absent(), None, description),
        "record": read_record(content, text),
        "call": call,
    }
    if model.design.groupings or "random" in content:
        read = read_drawn_effects if "posterior" in content else read_random
        fields["random"] = read(content["random"], content["groups"], solution)
    if kind := model.estimator.correlation:
        working = read_working(content["working_correlation"], kind, len(parameters))
        fields |= {"estimator": model.estimator, "working": working}
    if "posterior" in content:
        draws, sampling = read_posterior(content["posterior"], solution.layout)
        fields["estimator"] = ESTIMATORS[content["method"]]
        return Posterior(**fields, uncertainty=draws, sampling=sampling)
    if "penalised" in content:
        penalty, width = call.options["penalty"], len(coefficients)
        shrinkage = read_shrinkage(content["penalised"], penalty, width)
        return Penalised(**fields, uncertainty=Unquantified.at(parameters), shrinkage=shrinkage)
    fields["uncertainty"] = read_normal(content["covariance"], parameters)
    if "discriminant" in content:
        normals = read_classes(content["discriminant"], solution.model.design)
        return Discriminant(**fields, normals=normals)
    return Result(**fields)


def _read_rowless_model(content: Json) -> Model:
    """Rebuild the `Model`, without its rows."""
    design, totals = read_design(content["design"], content.get("groups")), content["totals"]
    hidden = {
        name: replace(design.variables[name], levels=absent())
        for name in withheld_columns(content["design"])
    }
    family, estimator = read_family(content["family"]), ESTIMATORS[content["method"]]
    # Smooths and posteriors start from the same objective as the family's default.
    shares_default = bool({"smooths", "posterior"} & estimator.capabilities)
    model = Model(
        family=family.for_response(design.response),
        design=replace(design, variables={**design.variables, **hidden}),
        data=no_rows(),
        rows=no_rows(),
        totals=ResponseTotals(
            observations=float(totals["observations"]),
            weight=float(totals["weight"]),
            average=float(totals["mean_response"]),
        ),
        estimator=default_estimator(family) if shares_default else estimator,
    )
    if correlation := content["call"]["options"].get("correlation"):
        check_choice("correlation", correlation, list(STRUCTURES))
        return replace(model, estimator=replace(estimator, correlation=correlation))
    if design.absorbed and estimator.name == ABSORBED.name:
        return replace(model, estimator=ABSORBED)
    if "posterior" in estimator.capabilities:
        return allowing_variances(model)
    if not design.groupings:
        return model
    nodes, test = map(content["call"]["options"].get, ("quadrature", "test"))
    return replace(model, estimator=mixed_estimator(model, content["method"], nodes, test))


def _attach_data(fit: Result, content: Json, data: object, arrays: Mapping[str, object]) -> Result:
    """Attach the original data to a fit from `_read_fit`, so that every tool works again."""
    if fit.fits:
        tables = list(cast(Sequence[object], data)) if is_several_tables(data) else [data]
        if len(tables) != len(fit.fits):
            raise _wrong_data_error(f"the model pools {len(fit.fits)} tables, not {len(tables)}")
        each = zip(cast(Sequence[Result], fit.fits), content["tables"], tables, strict=True)
        return read_pooled(content["pooled"], [_attach_data(*own, arrays) for own in each], None)
    source = _open_same_data(data, arrays, fit.design, content)
    call, sample = read_call(content["call"], source), None
    options = call.options
    if fit.design.absorbed:  # the file lacks the within-set columns, which every tool would need
        with warnings.catch_warnings(action="ignore", category=LinkfitWarning):
            return call.repeat(fit.formula)
    if "survey" in options:
        sample = SurveySample.of(options["survey"], replace(fit.model, data=source))
        source, _ = sample.weighted(source) or (source, None)
    vcov, cluster, test = map(options.get, ("vcov", "cluster", "test"))
    errors = choose_standard_errors(vcov, cluster, sample, test, smooths=fit.model.has_smooths)
    design = _restore_design(fit.design, source, withheld_columns(content["design"]))
    model = replace(Model.of(fit.family, design, source), estimator=fit.model.estimator)
    if isinstance(fit.solution.separation, OutlinedCone):  # only a refit can find the facets
        return Result(**apply_standard_errors(fit_model(model), errors).as_fields(), call=call)
    with model.rows.numerical_context():
        solution = _attach_objective(fit.solution, model, content.get("log_smoothing"))
        if isinstance(fit, Posterior):
            return replace(fit, **attach_posterior(fit, solution), record=None, call=call)
        if fit.random:
            return replace(fit, **attach_likelihood(fit, solution), record=None, call=call)
        maximum = Maximum.at(solution) if fit.can("maximum") else None
        working = fit.working and with_equations(fit.working, solution)
    restored = replace(
        fit,
        solution=solution,
        maximum=maximum,
        working=working,
        statistics=read_statistics(content["statistics"], solution, maximum, with_rows=True),
        errors=errors and replace(errors, description=str(fit.errors)),
        record=None,
        call=call,
    )
    return restore_leverages(restored)


def _digest_columns(design: Design, options: Json) -> dict[str, DataColumn | None]:
    """The columns that the digest covers: the user's own, given the call's saved options."""
    survey = columns_of(SurveyDesign(**options.get("survey", {})))
    columns = columns_read(design, survey)
    if "weights" not in options:  # a survey's weights may be made from its fpc
        columns.pop("(weights)", None)
    return columns


def _open_same_data(
    data: object, arrays: Mapping[str, object], design: Design, content: Json
) -> Source[TableChunk]:
    """Open the data with its arrays, and check it against the file's digest."""
    options, saved = content["call"]["options"], content["digest"]
    for role, values in arrays.items():
        needed, given = options.get(role) == f"({role})", values is not None
        if needed and not given:
            raise OptionError(
                f"The model was given its {role} as an array, which the file does not hold. Give "
                f"it again, as in lf.load(path, data=..., {role}=...)."
            )
        if given and not needed:
            raise OptionError(f"The model was not given its {role} as an array. Leave {role}= out.")
    columns = _digest_columns(design, options)
    attach = {f"({role})": values for role, values in arrays.items() if values is not None}
    source = open_data(data, attach=attach, expect=list(columns), like=design.notation)
    if lacking := source.ask(lambda table: [repr(name) for name in columns if name not in table]):
        raise _wrong_data_error(f"it has no column {listing(lacking, conjunction='or')}")
    rows, digest = fingerprint(source, columns)
    if rows != saved["rows"]:
        raise _wrong_data_error(
            f"it has {counted(rows, 'row')}, but the original had {saved['rows']:,}"
        )
    if digest != saved["sha256"]:
        names = listing(map(repr, columns), conjunction="or")
        differs = f"some value of {names} differs, if only in its last digit"
        raise _wrong_data_error(f"the rows are in another order, or {differs}")
    return source


def _attach_objective(solution: Solution, model: Model, smoothing: list[float] | None) -> Solution:
    """Attach the rows' objective to a saved solution, without fitting again."""
    layout, average = solution.layout, model.totals.average
    batches = model.batches(layout)
    objective, _ = add_estimators_penalty(replace(solution.objective, batches=batches), model)
    if roughness := SmoothingPenalty.of(model.design, layout, objective, batches, average):
        strengths = read_array(smoothing, len(roughness.curves))
        objective = replace(objective, penalty=roughness.at(strengths))
    return replace(solution, model=model, objective=objective)


def _restore_design(design: Design, data: Source[TableChunk], withheld: Sequence[str]) -> Design:
    """Restore what the file omits from a design: other columns' labels, and withheld levels."""
    design = replace(design, labels={**data.metadata.labels, **design.labels})
    unnamed = any(isinstance(each, UnnamedGrouping) for each in design.groupings)
    if not (withheld or unnamed):
        return design
    relearned = design.relearn(data)
    if unnamed:
        design = _with_groups_of(relearned, design)
    found = {name: relearned.variables[name] for name in withheld}
    return replace(design, variables={**design.variables, **found})


def _with_groups_of(relearned: Design, design: Design) -> Design:
    """Give a design the levels of its random effects, and the expressions that define them."""
    saved, found = design.inputs.expressions, relearned.inputs.expressions
    keys = {key for each in design.groupings for key in each.keys} - set(
        design.new_inputs.expressions
    )
    expressions = {key: each if key in keys else saved[key] for key, each in found.items()}
    inputs = replace(design.inputs, expressions=expressions)
    return replace(design, inputs=inputs, groupings=relearned.groupings)


def _wrong_data_error(difference: str) -> DataError:
    return DataError(
        f"This is not the table that the model was fitted to: {difference}. Give data= exactly "
        "the same table, including any incomplete rows. To predict for other rows, load the model "
        "without data=, and pass them to its predict()."
    )
