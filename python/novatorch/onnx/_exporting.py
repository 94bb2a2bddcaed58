"""`export`: from PyTorch's arguments to the inputs and outputs of a checked graph."""

from __future__ import annotations

import contextlib
import enum
import inspect
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import IO, Any

import novatorch
from novatorch import Tensor
from novatorch.nn import Module
from novatorch.nn.parameter import is_lazy
from novatorch.onnx import _operators, _sizes  # noqa: F401
from novatorch.onnx._checking import Trace, check, trace_once, trace_twice
from novatorch.onnx._graph import (
    DTYPE_CODES,
    OnnxExporterError,
    Source,
)
from novatorch.onnx._loading import Port
from novatorch.onnx._program import ONNXProgram
from novatorch.utils._pytree import tree_flatten, tree_flatten_with_path

_OPSETS = range(11, 27)
_DEFAULT_OPSET = 20
_TOOLING = (
    "artifacts_dir",
    "autograd_inlining",
    "custom_opsets",
    "custom_translation_table",
    "dump_exported_program",
    "export_modules_as_functions",
    "fallback",
    "profile",
    "report",
)


class TrainingMode(enum.Enum):
    """The mode that a module is traced in."""

    EVAL = 0
    PRESERVE = 1
    TRAINING = 2


class OperatorExportTypes(enum.Enum):
    """Only standard operators are written."""

    ONNX = 0


def _named(
    defaults: list[str], given: Sequence[str] | None, what: str, taken: Sequence[str] = ()
) -> list[str]:
    names = list(given or ())
    if len(names) > len(defaults) or len({*names, *taken}) < len(names) + len(taken):
        raise ValueError(
            f"onnx.export: got {what}={names}; pass at most {len(defaults)} names, each its own"
        )
    for name in defaults[len(names) :]:
        while name in names or name in taken:
            name += "_"
        names.append(name)
    return names


def _output_shape(
    name: str, index: int, traces: tuple[Trace, ...], axes: list[_sizes.Axes], spec: Any
) -> tuple[Any, ...]:
    """A size that went along with one of the inputs' takes its name."""
    inputs = {
        tuple(trace.inputs[at].shape[axis] for trace in traces): dim.label
        for at, own in enumerate(axes)
        for axis, dim in own.items()
    }
    labels = {dim.label for own in axes for dim in own.values()}
    named = _sizes.axes_in(spec, traces[0].outputs[index], name)
    shape: list[Any] = []
    for axis, sizes in enumerate(
        zip(*(trace.outputs[index].shape for trace in traces), strict=True)
    ):
        if axis in named:
            shape.append(named[axis].label)
        elif traces[0].shaped_by[index] == Source.DATA:
            shape.append(None)
        elif sizes[0] == sizes[1]:
            shape.append(sizes[0])
        else:
            shape.append(inputs.get(sizes) if len(inputs) == len(labels) else None)
    return tuple(shape)


@contextlib.contextmanager
def _in_mode(model: Any, training: TrainingMode) -> Iterator[None]:
    modes = {part: part.training for part in model.modules()} if isinstance(model, Module) else {}
    if modes and training != TrainingMode.PRESERVE:
        model.train(training == TrainingMode.TRAINING)
    try:
        with novatorch.no_grad():
            yield
    finally:
        for part, mode in modes.items():
            part.training = mode


def export(
    model: Callable[..., Any],
    args: Any = (),
    f: str | os.PathLike[str] | IO[bytes] | None = None,
    export_params: bool = True,
    verbose: bool | None = None,
    training: TrainingMode = TrainingMode.EVAL,
    input_names: Sequence[str] | None = None,
    output_names: Sequence[str] | None = None,
    *,
    kwargs: Mapping[str, Any] | None = None,
    opset_version: int | None = None,
    dynamic_axes: Mapping[str, Any] | None = None,
    dynamic_shapes: Any = None,
    external_data: bool | None = None,
    keep_initializers_as_inputs: bool | None = False,
    operator_export_type: OperatorExportTypes = OperatorExportTypes.ONNX,
    dynamo: bool = True,
    do_constant_folding: bool = True,
    optimize: bool = True,
    verify: bool = True,
    **tooling: Any,
) -> ONNXProgram:
    """Traces a module or a function on the example `args` and `kwargs`, and writes it to `f`.

    The tensors among the arguments become the inputs, and all else is fixed. Sizes are fixed too,
    but for those in `dynamic_axes` or `dynamic_shapes`. What a graph cannot hold, such as a branch
    on data, raises OnnxExporterError with the line, and nothing is written. The graph is always
    checked, and the last four named options change nothing. PyTorch's
    options for reports and custom operators must be off.
    """
    try:
        import onnx
    except ImportError as error:
        raise ImportError(
            'onnx.export needs the onnx package: pip install "novatorch[onnx]"'
        ) from error
    opset = _DEFAULT_OPSET if opset_version is None else opset_version
    newest = min(_OPSETS[-1], onnx.defs.onnx_opset_version())
    if opset not in _OPSETS or opset > newest:
        raise ValueError(
            f"onnx.export: got opset_version={opset}; pass one from {_OPSETS[0]} to {newest}"
        )
    OperatorExportTypes(operator_export_type)
    for option, value in tooling.items():
        if option not in _TOOLING:
            raise TypeError(f"onnx.export: got an unexpected keyword argument {option!r}")
        if value and option not in ("autograd_inlining", "artifacts_dir", "fallback"):
            raise NotImplementedError(f"onnx.export: novatorch lacks {option}; leave it out")
    args = args if isinstance(args, tuple) else (args,)
    model = getattr(model, "_orig_mod", model)
    function = model.forward if isinstance(model, Module) else model
    if (
        kwargs is None
        and args
        and isinstance(args[-1], dict)
        and _takes_as_keywords(function, args)
    ):
        args, kwargs = args[:-1], args[-1]
    arguments = dict(zip(_sizes.argument_names(function, len(args)), args, strict=True)) | dict(
        kwargs or {}
    )
    leaves, structure = tree_flatten(arguments)
    places = [index for index, leaf in enumerate(leaves) if isinstance(leaf, Tensor)]
    inputs = [leaves[index] for index in places]
    paths = [
        path for path, leaf in tree_flatten_with_path(arguments)[0] if isinstance(leaf, Tensor)
    ]
    names = _named(
        ["_".join(str(key).strip("[].'") for key in path) for path in paths],
        input_names,
        "input_names",
    )
    dynamic_axes = dynamic_axes or {}
    specs = (
        _sizes.specs_by_shapes(dynamic_shapes, arguments)
        if dynamic_shapes
        else [_sizes.spec_by_name(dynamic_axes, name) for name in names]
    )
    axes = [_sizes.axes_in(*parts) for parts in zip(specs, inputs, names, strict=True)]

    def run(tensors: list[Tensor]) -> Any:
        given = dict(zip(places, tensors, strict=True))
        values = list(
            structure.unflatten(
                given.get(index, leaf) for index, leaf in enumerate(leaves)
            ).values()
        )
        return model(
            *values[: len(args)], **dict(zip(kwargs or {}, values[len(args) :], strict=True))
        )

    def trace(tensors: list[Tensor]) -> Trace:
        state = (
            dict([*model.named_parameters(), *model.named_buffers()])
            if isinstance(model, Module)
            else {}
        )
        return trace_once(run, state, tensors, axes, opset)

    with _in_mode(model, TrainingMode(training)):
        if isinstance(model, Module) and any(map(is_lazy, model.parameters())):
            run([x.clone() for x in inputs])
        traces = trace_twice(trace, inputs, axes)
        first = traces[0]
        defaults = [
            key or ("output" if len(first.keys) == 1 else f"output_{index}")
            for index, key in enumerate(first.keys)
        ]
        results = _named(defaults, output_names, "output_names", names)
        if unknown := dynamic_axes.keys() - {*names, *results}:
            raise ValueError(
                f"onnx.export: dynamic_axes names {sorted(unknown)}; the inputs and outputs are "
                f"{names + results}"
            )
        ports = [
            Port(
                name,
                x.dtype,
                tuple(
                    own[axis].label if axis in own else size for axis, size in enumerate(x.shape)
                ),
            )
            for name, x, own in zip(names, inputs, axes, strict=True)
        ]
        output_ports = [
            Port(
                name,
                y.dtype,
                _output_shape(name, index, traces, axes, _sizes.spec_by_name(dynamic_axes, name)),
            )
            for index, (name, y) in enumerate(zip(results, first.outputs, strict=True))
        ]
        if lacking := [port for port in ports + output_ports if port.dtype not in DTYPE_CODES]:
            raise OnnxExporterError(
                f"onnx.export: '{lacking[0].name}' is {lacking[0].dtype}, in which ONNX's "
                "operators do not compute"
            )
        program = ONNXProgram(
            first.graph, ports, output_ports, export_params, bool(keep_initializers_as_inputs)
        )
        check(program, traces)
    if f is not None:
        program.save(f, external_data=external_data)
    if verbose:
        print(
            f"Exported {len(first.graph.nodes)} nodes in opset {opset}.",
            *ports,
            *output_ports,
            sep="\n",
        )
    return program


def _takes_as_keywords(function: Callable[..., Any], args: tuple[Any, ...]) -> bool:
    """A dict at the end of `args` holds keyword arguments, if the function can take it so."""
    try:
        inspect.signature(function).bind(*args[:-1], **args[-1])
    except (TypeError, ValueError):
        return False
    return True
