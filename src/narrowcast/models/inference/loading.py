"""A source as a transformers model, with the weights that narrowcast itself reads and decodes."""

import contextlib
from collections.abc import Iterator
from typing import Any

from narrowcast.dtypes import BFLOAT16, FLOAT32, DType
from narrowcast.errors import Error
from narrowcast.files.derived import RealArray
from narrowcast.files.io.paths import check_local
from narrowcast.files.messages import import_extra, listed
from narrowcast.files.source import Source
from narrowcast.files.tensors import StoredTensor
from narrowcast.models.config import quantizations_in, with_quantizations
from narrowcast.models.folders import CONFIG, Model
from narrowcast.models.parameters import count_parameters
from narrowcast.tensor.pytorch import to_torch

EXTRA = "transformers"
# float32 adds no noise of its own, but past this size two models would not fit in 16 GB.
_MOST_IN_FLOAT32 = 1_800_000_000
# Left to itself, a config.json could name kernels for transformers to fetch and run.
_BUILT_IN = {"attn_implementation": "eager", "experts_implementation": "eager"}


def as_folder(source: Source) -> Model:
    if not isinstance(source, Model) or not source.config:
        raise Error(f"{source.path} must be a model folder, with a {CONFIG} and a tokenizer.")
    check_local(source.path, "A model that transformers runs")
    return source


def compute_dtype(model: Model) -> DType:
    return FLOAT32 if count_parameters(model) <= _MOST_IN_FLOAT32 else BFLOAT16


@contextlib.contextmanager
def quiet_transformers() -> Iterator[Any]:
    """The library, without its progress bars and advice. What it cannot do becomes a refusal."""
    import_extra("torch", EXTRA)
    library = import_extra("transformers", EXTRA)
    logging = library.utils.logging
    level, has_bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        yield library
    except Error:
        raise
    except Exception as error:  # It raises every kind, for what is wrong with a folder.
        if isinstance(error, MemoryError) or getattr(error, "errno", None):
            raise
        raise Error(f"transformers failed: {type(error).__name__}: {error!s:.500}") from error
    finally:
        logging.set_verbosity(level)
        if has_bars:
            logging.enable_progress_bar()


def rounds_activations(source: Source) -> bool:
    """Whether it is a compressed-tensors folder whose layers quantize their inputs too."""
    return isinstance(source, Model) and any(
        isinstance(group, dict) and group.get("input_activations")
        for settings in quantizations_in(source.config)
        if settings.get("quant_method") == "compressed-tensors"
        for group in (settings.get("config_groups") or {}).values()
    )


def load_network(source: Source, folder: Model, dtype: DType, *, as_served: bool = False) -> Any:
    """The weights of `source` in the architecture of `folder`.

    `as_served` leaves the decoding to compressed-tensors, which also rounds the activations.
    """
    with quiet_transformers() as library:
        kind, config = _architecture(library, folder)
        options: dict[str, Any] = {"dtype": dtype.name, "output_loading_info": True, **_BUILT_IN}
        if as_served:
            import_extra("compressed_tensors", EXTRA)
            options |= {"use_safetensors": True, "local_files_only": True}
            network, report = kind.from_pretrained(source.path, trust_remote_code=False, **options)
        else:
            weights = {name: _decoded(tensor, dtype) for name, tensor in source.tensors.items()}
            network, report = kind.from_pretrained(
                None, config=config, state_dict=weights, **options
            )
    if missing := sorted(report["missing_keys"]):
        raise Error(f"{source.path} lacks {listed(missing, 3)}, which {kind.__name__} needs.")
    return network.eval()


def _architecture(library: Any, folder: Model) -> tuple[Any, Any]:
    """One of transformers' own model classes, and its config without any quantization."""
    settings = dict(with_quantizations(folder.config, lambda _: None))
    model_type = settings.get("model_type")
    if not isinstance(model_type, str) or model_type not in library.CONFIG_MAPPING:
        raise Error(
            f"{folder.path}: transformers does not know the model_type {model_type!r}, and "
            "narrowcast never runs a model's own code. A newer transformers may know it."
        )
    config = library.CONFIG_MAPPING[model_type].from_dict(settings)
    if config.is_encoder_decoder:
        raise Error(f"{folder.path} has an encoder and a decoder, which one text cannot feed.")
    for name in config.architectures or ():
        kind = getattr(library, name, None)
        if isinstance(kind, type) and issubclass(kind, library.PreTrainedModel):
            return kind, config
    mappings = (library.MODEL_FOR_CAUSAL_LM_MAPPING, library.MODEL_MAPPING)
    return mappings[type(config) not in mappings[0]][type(config)], config


def _decoded(tensor: StoredTensor, dtype: DType) -> Any:
    array = RealArray(tensor.shape, dtype if tensor.is_real else tensor.dtype, tensor)
    return to_torch(array.load().to_numpy().view(array.dtype.numpy))
