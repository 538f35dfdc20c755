"""Open Parquet with the types that its writer meant, where Arrow alone would give others."""

from typing import Any

import pyarrow as pa

from linkfit.data.columns import FactorKind
from linkfit.data.convert import is_polars_categorical

_WERE_LEVELS = b"linkfit.levels"


def open_parquet(file: Any, **options: Any) -> Any:
    """A ParquetFile. In Arrow's default unit, Spark's times would overflow after the year 2262."""
    from pyarrow.parquet import ParquetFile

    return ParquetFile(file, coerce_int96_timestamp_unit="us", **options)


def saved_as_text(schema: pa.Schema) -> set[str]:
    """The columns that were text in pandas, with those that it made into folders."""
    return {
        saved["name"]
        for saved in _pandas_columns(schema)
        if saved["pandas_type"] == "unicode" or saved["numpy_type"] in ("str", "string")
    }


def _pandas_columns(schema: pa.Schema) -> list[dict[str, Any]]:
    return (schema.pandas_metadata or {}).get("columns", [])


def with_levels_marked(schema: pa.Schema) -> pa.Schema:
    """Mark the numbers and dates that pandas saved from categoricals.

    Only categoricals of words come back from Parquet as such. The others would be fitted as slopes.
    """
    kinds = {
        saved["name"]: "ordered" if (saved.get("metadata") or {}).get("ordered") else "categorical"
        for saved in _pandas_columns(schema)
        if saved["pandas_type"] == "categorical"
    }

    def marked(field: pa.Field) -> pa.Field:
        is_amount = pa.types.is_primitive(field.type) and not pa.types.is_boolean(field.type)
        if field.name not in kinds or not is_amount:
            return field
        return field.with_metadata({_WERE_LEVELS: kinds[field.name]})

    return pa.schema(map(marked, schema), schema.metadata)


def marked_kind(field: pa.Field) -> FactorKind | None:
    """What kind of factor `with_levels_marked` found a column to be, if any."""
    return (field.metadata or {}).get(_WERE_LEVELS, b"").decode() or None


def declared_kind(field: pa.Field) -> FactorKind | None:
    """What kind of factor a dictionary of words is; None, for any other column."""
    if not (pa.types.is_dictionary(field.type) and is_text(field.type.value_type)):
        return None
    if is_polars_categorical(field):
        return "factor"
    return "ordered" if field.type.ordered else "categorical"


def is_text(kind: pa.DataType) -> bool:
    return pa.types.is_string(kind) or pa.types.is_large_string(kind)
