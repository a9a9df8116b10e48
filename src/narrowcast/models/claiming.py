"""Let a scheme claim a checkpoint's arrays, and refuse what it does not account for.

Codes that are cast as if they were values give a model that loads and talks nonsense. So weights
are decoded only if one scheme understands every setting, and every array of their layers.
"""

import bisect
import dataclasses
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import TypeVar

from narrowcast.dtypes import INT8
from narrowcast.files.arrays import StoredArray
from narrowcast.files.tensors import StoredTensor
from narrowcast.models import markers
from narrowcast.models.folders import Checkpoint, Model
from narrowcast.models.schemes.scheme import ACTIVATION_SCALES, Scheme, apart, stem, unknown
from narrowcast.models.schemes.table import TELLTALES, scheme_of

AnyCheckpoint = TypeVar("AnyCheckpoint", bound=Checkpoint)

_SCALE_WORDS = re.compile("scal|offset|zero", re.IGNORECASE)
_WEIGHT_SCALES = ("weight_scale", "weight_scale_inv", "proj_blocks", "proj_scales")
_ENDINGS = tuple(f".{ending}" for ending in TELLTALES)
_LAST = chr(0x10FFFF)
_BIASES = ("bias", "e_score_correction_bias")


def claimed(checkpoint: AnyCheckpoint) -> AnyCheckpoint:
    """Each quantized weight with its scales, which then are no longer tensors of their own."""
    arrays = {name: each.codes for name, each in checkpoint.tensors.items() if each.is_plain}
    if not arrays and not isinstance(checkpoint, Model):  # All have narrowcast's own scales.
        return checkpoint
    # Beside a lone file that holds no codes, a config may be about something else.
    has_codes = any(_may_be_codes(name, arrays) for name in arrays)
    declared = markers.declared(checkpoint) if has_codes or isinstance(checkpoint, Model) else {}
    scheme = scheme_of(arrays, declared, checkpoint.headers)
    weights = {name: weight for name in arrays if (weight := scheme.read(name))}
    used = {name for weight in weights.values() for name in weight.originals}
    is_quantized = bool(weights or scheme.recognise() or declared)
    unclaimed = [name for name in arrays if name not in used]
    _check_no_telltale({name: arrays[name] for name in unclaimed})
    leftovers = frozenset(filter(scheme.is_marker, unclaimed) if is_quantized else ())
    loose = sorted(set(unclaimed) - leftovers)
    _check_layers_are_whole(scheme, weights, loose)
    _check_no_loose_codes(arrays, loose, is_quantized=is_quantized)
    if weights:
        markers.check_headers(scheme)
    tensors: dict[str, StoredTensor] = {}
    for name, tensor in checkpoint.tensors.items():
        if name in weights:
            tensors[scheme.weight_name(name)] = weights[name]
        elif name not in used:
            tensors[name] = tensor
    return dataclasses.replace(
        checkpoint,
        tensors=tensors,
        picked=tensors,
        scheme=scheme if is_quantized else None,
        marker_arrays=leftovers,
    )


def _check_no_telltale(arrays: Mapping[str, StoredArray]) -> None:
    # A float `W_q` is an attention layer's own matrix.
    telling = [
        name
        for name, array in arrays.items()
        if f".{name}".endswith(_ENDINGS) and not (name.endswith("W_q") and array.dtype.is_float)
    ]
    for ending, title in TELLTALES.items():
        for name in (name for name in telling if name.endswith(ending)):
            raise unknown(f"{title} (it has {name!r})")


def _check_layers_are_whole(
    scheme: Scheme, weights: Mapping[str, StoredTensor], loose: Sequence[str]
) -> None:
    """A quantized layer holds what its scheme claims, a bias, and nothing else."""
    for name, weight in weights.items():
        own = scheme.weight_name(name)
        for other in _companions(own, loose):
            if other.removeprefix(stem(own)) not in _BIASES:
                raise unknown(f"{weight.dtype} codes in {name!r} and {other!r} beside them")


def _check_no_loose_codes(
    arrays: Mapping[str, StoredArray], loose: Sequence[str], *, is_quantized: bool
) -> None:
    """No codes may be left without their scales, and no scales without their codes."""
    scales: dict[str, list[str]] = {}
    for name in loose:
        layer, _, leaf = name.rpartition(".")
        if _SCALE_WORDS.search(leaf):
            scales.setdefault(layer, []).append(name)
    for name in (name for name in loose if _is_narrow_matrix(arrays[name])):
        dtype, is_weight = arrays[name].dtype, _is_weight(name, arrays[name])
        for other in (*scales.get(name.rpartition(".")[0], ()), *scales.get(name, ())):
            is_its_own = other.startswith(name) and (is_quantized or dtype is INT8)
            if is_weight and other.endswith(ACTIVATION_SCALES):
                raise apart(name)
            if other != name and (is_weight or is_its_own):
                raise unknown(f"{dtype} codes in {name!r} and {other!r} beside them")
        if is_weight and is_quantized:
            raise apart(name)
    for name in (name for name in loose if name.endswith(_WEIGHT_SCALES)):
        # Unless something says otherwise, a float weight beside its `weight_scale` is values.
        if is_quantized or not (name.endswith("_scale") and name.removesuffix("_scale") in arrays):
            raise apart(name)


def _may_be_codes(name: str, arrays: Mapping[str, StoredArray]) -> bool:
    array, has_scale = (
        arrays[name],
        f"{name}_scale" in arrays or name.endswith(("_blocks", "_packed")),
    )
    return _is_narrow_matrix(array) and (has_scale or _is_weight(name, array))


def _is_weight(name: str, array: StoredArray) -> bool:
    """Integers under another name than a weight's may well be ids or a mask."""
    return array.dtype.is_float or name.endswith("weight")


def _is_narrow_matrix(array: StoredArray) -> bool:
    is_narrow = array.dtype.bits <= 8 if array.dtype.is_float else array.dtype.is_integer
    return is_narrow and len(array.shape) > 1


def _companions(weight: str, names: Sequence[str]) -> Iterator[str]:
    """Those of the sorted `names` that lie in a weight's layer."""
    start = stem(weight) or weight
    spans = [(start, start + _LAST), (weight, f"{weight}.{_LAST}")]
    for first, stop in spans:
        yield from names[bisect.bisect_left(names, first) : bisect.bisect_left(names, stop)]
