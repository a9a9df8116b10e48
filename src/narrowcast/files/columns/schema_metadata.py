"""A schema's metadata, kept true. Several libraries describe each column in it a second time."""

import contextlib
import json
from collections.abc import Mapping, Sequence
from typing import Any

from narrowcast.files.columns.arrow_arrays import is_list, number_type
from narrowcast.files.columns.table import Carried

# Without this, Spark goes by the schema itself.
_SPARK = b"org.apache.spark.sql.parquet.row.metadata"


def true_metadata(
    metadata: Mapping[bytes, bytes], changed: Sequence[Any], carried: Carried
) -> dict[bytes, bytes] | None:
    """`changed` are the new fields of the columns that have another type now."""
    true = dict(metadata)
    if changed or len(carried.names) < len(carried.table.names):
        true.pop(_SPARK, None)
    for key, mend in ((b"huggingface", _mend_hugging_face), (b"pandas", _mend_pandas)):
        # What is not laid out as its library has it can only be passed on.
        with contextlib.suppress(LookupError, ValueError, TypeError, AttributeError):
            document = json.loads(true[key])
            mend(document, changed, carried)
            if document != json.loads(true[key]):
                true[key] = json.dumps(document).encode()
    return true or None


def _value_type(field: Any) -> str:
    return str(number_type(field.type.value_type if is_list(field.type) else field.type))


def _mend_hugging_face(document: Any, changed: Sequence[Any], carried: Carried) -> None:
    document.pop("fingerprint", None)  # It would find the cached results of the old values.
    features = document["info"]["features"]
    for field in changed:
        feature: dict[str, Any] = {"dtype": _value_type(field), "_type": "Value"}
        if hasattr(field.type, "list_size"):
            feature = {"feature": feature, "length": field.type.list_size, "_type": "Sequence"}
        elif is_list(field.type):
            is_large = str(field.type).startswith("large")
            feature = {"feature": feature, "_type": "LargeList" if is_large else "Sequence"}
        features[field.name] = feature
    for name in features.keys() - set(carried.names):
        del features[name]


def _mend_pandas(document: Any, changed: Sequence[Any], carried: Carried) -> None:
    columns = {each["field_name"]: each for each in document["columns"]}
    for field in (each for each in changed if each.name in columns):
        name = _value_type(field)
        types = (f"list[{name}]", "object") if is_list(field.type) else (name, name)
        columns[field.name].update(pandas_type=types[0], numpy_type=types[1], metadata=None)
    document["columns"] = [each for name, each in columns.items() if name in carried.names]
    indexes = []
    for index in document["index_columns"]:
        if isinstance(index, dict):  # A range, which is stored nowhere else.
            labels = range(index["start"], index["stop"], index["step"])
            kept = labels[carried.rows.start : carried.rows.stop]
            if len(kept) == len(carried.rows):
                indexes.append(index | {"start": kept.start, "stop": kept.stop})
        elif index in carried.names:
            indexes.append(index)
    document["index_columns"] = indexes
