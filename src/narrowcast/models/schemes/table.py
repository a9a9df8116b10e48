"""Every scheme that is decoded, and the signs of those that are not."""

from collections.abc import Mapping, Sequence

from narrowcast.files.arrays import StoredArray
from narrowcast.models.config import Config
from narrowcast.models.schemes.awq import Awq
from narrowcast.models.schemes.bitsandbytes import Bitsandbytes
from narrowcast.models.schemes.comfy import Comfy
from narrowcast.models.schemes.compressed_tensors import CompressedTensors
from narrowcast.models.schemes.fbgemm import Fbgemm
from narrowcast.models.schemes.fp8 import Fp8
from narrowcast.models.schemes.gptq import Gptq
from narrowcast.models.schemes.modelopt import ModelOpt
from narrowcast.models.schemes.mxfp4 import Mxfp4
from narrowcast.models.schemes.plain import Plain
from narrowcast.models.schemes.scheme import Scheme, unknown

SCHEMES: Sequence[type[Scheme]] = (
    Comfy,
    Fp8,
    Mxfp4,
    CompressedTensors,
    Fbgemm,
    ModelOpt,
    Gptq,
    Awq,
    Bitsandbytes,
    Plain,
)

# An array whose name ends like this, and that no scheme claims, tells what stands in the way.
TELLTALES = {
    "qweight": "GPTQ or AWQ, but no config.json that says so",
    "weight_packed": "compressed-tensors, but no config.json that says so",
    "weight_g_idx": "compressed-tensors with reordered groups",
    "bitmask": "compressed-tensors with sparse weights",
    "weight_scale_2": "ModelOpt NVFP4, but no config.json that says so",
    "bitsandbytes__fp4": "bitsandbytes FP4",
    "weight.absmax": "bitsandbytes, but only part of a layer",
    "SCB": "bitsandbytes, but only part of a layer",
    "W_q": "HQQ",
    "weight._data": "Quanto",
    "_weight_qdata": "torchao",
    "scale_weight": "ComfyUI scaled FP8",
}


def scheme_of(
    arrays: Mapping[str, StoredArray],
    declared: Mapping[str, Config],
    headers: Sequence[Mapping[str, str]],
) -> Scheme:
    """The scheme that every marker in `declared` names, or with none the first that fits."""
    settings = {key: value for each in declared.values() for key, value in each.items()}
    schemes = [kind(arrays, settings, headers) for kind in SCHEMES]
    if not declared:
        return next((scheme for scheme in schemes if scheme.recognise()), schemes[-1])
    named = []
    for place, own in declared.items():
        method = own.get("quant_method")
        named.append(next((each for each in schemes if str(method).lower() in each.methods), None))
        if not (scheme := named[-1]):
            raise unknown(repr(method) if method else f"a scheme that {place} does not name")
        if scheme is not named[0]:
            raise unknown(f"one scheme by {next(iter(declared))} and another by {place}")
        scheme.check(own)
    assert scheme is not None
    return scheme
