"""`narrowcast testcase`: a layer's data and expected output, laid out for firmware."""

# ruff: noqa: PT028 (`testcase` is no test)

import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from narrowcast.advice import option
from narrowcast.commands.layers import corners, options
from narrowcast.commands.layers.cases import Case, case_of
from narrowcast.commands.layers.coverage import Coverage
from narrowcast.commands.layers.networks import KINDS, Kind
from narrowcast.commands.layers.products import product_case, read_format
from narrowcast.commands.layers.samples import DEFAULT_SEED, LayerSample, make_sample
from narrowcast.commands.saving import save
from narrowcast.commands.tables import printable
from narrowcast.convolution.geometry import PaddingLike
from narrowcast.convolution.options import Limits
from narrowcast.convolution.requantization import Rule
from narrowcast.errors import Error, check_choice
from narrowcast.files.io.output import Output
from narrowcast.files.io.paths import as_path, check_local
from narrowcast.files.messages import dimensions
from narrowcast.layout import Shape, ShapeLike

_SUFFIXES = {"c": ".h", "safetensors": ".safetensors"}
_WINDOW = ("stride", "padding", "dilation", "groups", "output_padding")
_ZERO_POINTS = ("input_zero_point", "output_zero_point")
_TYPES = ("kind", "dtype", "weight_dtype")


@dataclass(frozen=True)
class GoldenCase:
    path: Path
    dtype: str
    output_shape: Shape
    """NHWC, or rows and outputs."""
    seed: int
    requantize: Rule | None
    """None for a layer of floats, as is `coverage`."""
    layout: str
    coverage: Coverage | None

    def to_json(self) -> dict[str, Any]:
        return vars(self) | {"coverage": self.coverage and self.coverage._asdict()}

    def __str__(self) -> str:
        outputs = f"{dimensions(self.output_shape)} {self.dtype} outputs"
        under = f", under the {self.requantize} rule" if self.requantize else ""
        wrote = printable(f"Wrote {self.path}: {outputs}{under}. The layout is {self.layout}.")
        return f"{wrote}\n{self.coverage}" if self.coverage else wrote


@dataclass(frozen=True)
class GoldenSuite:
    cases: list[GoldenCase]
    runner: Path | None
    """The C program, if the cases are headers."""

    def to_json(self) -> dict[str, Any]:
        return {"runner": self.runner, "cases": [case.to_json() for case in self.cases]}

    def __str__(self) -> str:
        first = self.cases[0]
        under = f", under the {first.requantize} rule" if first.requantize else ""
        wrote = f"Wrote {len(self.cases)} {first.dtype} cases to {first.path.parent}{under}."
        lines = [f"{wrote} The layout is {first.layout}."]
        if self.runner:
            interface = self.runner.with_name(corners.INTERFACE)
            lines.append(f"Define the function in {interface}, and compile it with {self.runner}.")
        return "\n".join(map(printable, lines))


def testcase(
    folder: str | os.PathLike[str],
    sizes: ShapeLike | str | None = None,
    *,
    kind: str = "conv",
    stride: ShapeLike | str = 1,
    padding: PaddingLike | str = 0,
    output_padding: ShapeLike | str = 0,
    dilation: ShapeLike | str = 1,
    groups: int = 1,
    activation: str | Limits | None = None,
    dtype: object = None,
    weight_dtype: object = None,
    input_zero_point: int | None = None,
    output_zero_point: int | None = None,
    seed: int = DEFAULT_SEED,
    requantize: Rule | None = None,
    suite: str | None = None,
    model: str | os.PathLike[str] | None = None,
    layer: int | None = None,
    format: str = "c",
    name: str = "testcase",
    overwrite: bool = False,
) -> GoldenCase | GoldenSuite:
    """Write a layer's seeded data and its expected output, to test a kernel against.

    `sizes` are N, IC, IH, IW, FH, FW and OC, or N, IC and OC if `kind` is "linear" or "matmul".
    In their place, `suite="corners"` writes a set of cases, and `model` takes one `layer` of a
    .tflite file. `name` is the file's, and starts every identifier of a C header. `dtype` is
    float32 by default. Integer layers follow the "tflite" rule unless `requantize` names another.
    """
    given = options.Given(testcase, locals())
    suffix = _SUFFIXES[check_choice(option("format"), format, _SUFFIXES)]
    if not (isinstance(name, str) and name.isascii() and name.isidentifier()):
        raise Error(f"{option('name')} must be a C identifier, but is {name!r}.")
    check_local(folder)
    files = _CaseFiles(Path(folder), name, suffix, seed, overwrite)
    if model is not None:
        others = "sizes", "suite", "activation", *_WINDOW, *_ZERO_POINTS, *_TYPES
        given.refuse(others, f"{option('model')} describes the layer")
        return files.write(_model_case(as_path(model), layer, seed, requantize))
    given.refuse(["layer"], f"There is no {option('model')} to take a layer from")
    dtype = "float32" if dtype is None else dtype
    if check_choice(option("kind"), kind, (*KINDS, "matmul")) in ("linear", "matmul"):
        given.refuse([*_WINDOW, "suite"], f"{option('kind', kind)} multiplies two matrices")
    window = options.parse_window(stride, padding, dilation, groups)
    if kind == "matmul":
        given.refuse(["activation", "requantize", *_ZERO_POINTS], "A matmul case is a bare product")
        first = read_format("dtype", dtype)
        second = first if weight_dtype is None else read_format("weight_dtype", weight_dtype)
        shapes = options.parse_layer(sizes, window, "linear")
        return files.write(product_case(shapes, first, second, seed))
    if kind != "transposed":
        given.refuse(["output_padding"], f"Only {option('kind', 'transposed')} pads its output")
    element, rule = options.parse_arithmetic(dtype, requantize, "tflite")
    if element.is_float:
        given.refuse(["weight_dtype", *_ZERO_POINTS], f"This layer is {element} throughout")
    choices = options.parse_choices(weight_dtype, input_zero_point, output_zero_point)
    layer_kind: Kind = check_choice(option("kind"), kind, KINDS)

    def sample(shapes: Any, limits: Any, number: int = 0) -> LayerSample:
        limits = options.parse_activation(limits)
        return make_sample(shapes, element, seed + number, limits, rule, choices)

    if suite is None:
        shapes = options.parse_layer(sizes, window, layer_kind, output_padding)
        return files.write(case_of(sample(shapes, activation)))
    check_choice(option("suite"), suite, ["corners"])
    given.refuse(["sizes", "activation", *_WINDOW], f"{option('suite')} describes each layer")
    if format == "c":
        check_choice(f"For the C runner, {option('dtype')}", element.name, corners.C_TYPES)
    return files.write_corners(layer_kind, sample)


# Else pytest would run it as a test wherever it is imported by name.
testcase.__test__ = False  # type: ignore[attr-defined]


def _model_case(path: Path, layer: int | None, seed: int, requantize: Rule | None) -> Case:
    from narrowcast.commands.layers.lite_layers import sample_from_model

    sample = sample_from_model(path, layer, seed, requantize or "tflite")
    options.parse_arithmetic(sample.dtype, requantize, "tflite")  # It refuses a rule for floats.
    return case_of(sample)


class _CaseFiles(NamedTuple):
    folder: Path
    name: str
    suffix: str
    seed: int
    overwrite: bool

    def write(self, case: Case, file_name: str | None = None) -> GoldenCase:
        about = {"layout": case.layout, "seed": str(self.seed)}
        if case.rule:
            about["requantize"] = case.rule
        path, output = self.folder / (file_name or self.name + self.suffix), case.arrays["output"]
        self.folder.mkdir(parents=True, exist_ok=True)
        save(path, case.arrays, overwrite=self.overwrite, metadata=about)
        dtype = output.dtype.name
        return GoldenCase(
            path, dtype, output.shape, self.seed, case.rule, case.layout, case.coverage
        )

    def write_corners(self, kind: Kind, sample: Callable[..., LayerSample]) -> GoldenSuite:
        entries, texts = {}, {}
        for number, corner in enumerate(corners.CORNERS):
            made = sample(corner.layer(kind), corner.activation, number)
            entries[f"{self.name}_{number:02}{self.suffix}"] = corner, made, case_of(made)
        runner = self.folder / f"{self.name}_runner.c" if self.suffix == ".h" else None
        if runner:
            texts[runner] = corners.runner_text(entries, made.dtype)
            path, text = self.folder / corners.INTERFACE, corners.interface_text()
            if not (path.is_file() and path.read_bytes() == text.encode()):  # Suites may share it.
                texts[path] = text
        self.folder.mkdir(parents=True, exist_ok=True)
        for path in (*texts, *(self.folder / name for name in entries)):
            Output(path, overwrite=self.overwrite).check_replaceable()
        for path, text in texts.items():
            with Output(path, overwrite=self.overwrite) as output:
                output.draft().path.write_bytes(text.encode())
        cases = [
            self._replace(seed=self.seed + number).write(case, name)
            for number, (name, (_, _, case)) in enumerate(entries.items())
        ]
        return GoldenSuite(cases, runner)
