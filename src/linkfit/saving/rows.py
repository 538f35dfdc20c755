"""Give a loaded model its rows back, once they prove to be the ones that it was fitted to."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from linkfit.data.source import Source
from linkfit.data.table import Table, open_data
from linkfit.design.design import Design
from linkfit.design.expression import Raw
from linkfit.errors import DataError, OptionError, counted, listing
from linkfit.fitting.firth import Jeffreys
from linkfit.fitting.maximum import Maximum
from linkfit.fitting.problem import Model
from linkfit.fitting.smoothing.roughness import Roughness
from linkfit.fitting.weak_prior import weak_prior
from linkfit.saving.fingerprint import columns_read, fingerprint
from linkfit.saving.numbers import Json, read_array


def own_columns(design: Design, options: Json) -> dict[str, Raw | None]:
    """The columns that came from the user, given the options of the call as they are saved."""
    survey = filter(None, options.get("survey", {}).values())
    columns = columns_read(design, survey)
    if "weights" not in options:  # a survey's weights may be made from its fpc
        columns.pop("(weights)", None)
    return columns


def same_rows(
    data: object, arrays: Mapping[str, object], design: Design, content: Json
) -> Source[Table]:
    """The data with its arrays, if it is what the file's digest was made from."""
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
    columns = own_columns(design, options)
    attach = {f"({role})": values for role, values in arrays.items() if values is not None}
    source = open_data(data, attach=attach, expect=list(columns), like=design.notation)
    if lacking := source.ask(lambda table: [repr(name) for name in columns if name not in table]):
        raise _other_data(f"it has no column {listing(lacking, conjunction='or')}")
    rows, digest = fingerprint(source, columns)
    if rows != saved["rows"]:
        raise _other_data(f"it has {counted(rows, 'row')}, and that had {saved['rows']:,}")
    if digest != saved["sha256"]:
        names = listing(map(repr, columns), conjunction="or")
        differs = f"some value of {names} differs, if only in its last digit"
        raise _other_data(f"the rows are in another order, or {differs}")
    return source


def with_rows(maximum: Maximum, model: Model, smoothing: list[float] | None) -> Maximum:
    """The same maximum, of the objective that the rows give. Nothing is fitted again."""
    layout, average = maximum.problem.layout, model.totals.average
    batches = model.batches(layout)
    objective = replace(maximum.problem.objective, batches=batches)
    if model.method == "firth":
        objective = replace(objective, penalty=Jeffreys(objective))
    elif model.method == "map":
        objective = replace(objective, penalty=weak_prior(objective, average)[0])
    if roughness := Roughness.of(model.design, layout, objective, batches, average):
        strengths = read_array(smoothing, len(roughness.curves))
        objective = replace(objective, penalty=roughness.at(strengths))
    return replace(maximum, problem=replace(maximum.problem, model=model, objective=objective))


def completed(design: Design, data: Source[Table], withheld: Sequence[str]) -> Design:
    """The design with what the file leaves out: other columns' labels, and withheld levels."""
    design = replace(design, labels={**data.metadata.labels, **design.labels})
    if not withheld:
        return design
    others = {name: part.formula for name, part in design.parts.items() if name != "mean"}
    inputs = design.inputs
    learned = Design.learn(
        design.formula, data, parts=others, extras=inputs.extras, required=inputs.required
    )
    found = {name: learned.variables[name] for name in withheld}
    return replace(design, variables={**design.variables, **found})


def _other_data(difference: str) -> DataError:
    return DataError(
        f"This is not the table that the model was fitted to: {difference}. Give data= the very "
        "same table, with its incomplete rows. To predict for other rows, load the model without "
        "data=, and pass them to its predict()."
    )
