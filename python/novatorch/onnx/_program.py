"""An exported graph as a protobuf, and its files."""

from __future__ import annotations

import contextlib
import io
import os
import shutil
import tempfile
from collections.abc import Iterator
from typing import IO, Any

from novatorch import Tensor
from novatorch.onnx._graph import DTYPE_CODES, Edge, Graph, bytes_of
from novatorch.onnx._loading import Model, Port, load
from novatorch.serialization.writing import _replacing

_LARGE_BYTES = 2**30  # of all constants, beyond which they go to external data by default
_MOST_BYTES = 2**31 - 2**26  # what a protobuf can hold beside its nodes
_SMALL_BYTES = 1024  # a constant up to this size stays in the model's own file
_ALIGNMENT = 4096  # of external data, so that a runtime can map it


class ONNXProgram:
    """What `export` returns. It holds the model's own weights, and no copy of them."""

    def __init__(
        self,
        graph: Graph,
        inputs: list[Port],
        outputs: list[Port],
        export_params: bool,
        keep_as_inputs: bool,
    ) -> None:
        self._graph, self._inputs, self._outputs = graph, inputs, outputs
        self._export_params, self._keep_as_inputs = (
            export_params,
            keep_as_inputs or not export_params,
        )
        self._names = dict(zip(graph.inputs, (port.name for port in inputs), strict=True))
        self._taken = {port.name for port in inputs + outputs}
        for edge, port in zip(graph.outputs, outputs, strict=True):
            if edge.node:
                self._names.setdefault(edge, port.name)
        read = [*(edge for node in graph.nodes for edge in node.inputs), *graph.outputs]
        self._constants = {
            edge: edge.constant for edge in read if edge and edge.constant is not None
        }
        self._loaded: Model | None = None

    def _name(self, edge: Edge | None) -> str:
        if edge is None:
            return ""
        if edge not in self._names:
            name = (
                edge.name
                or f"{edge.node.operator.lower() if edge.node else 'constant'}_{len(self._names)}"
            )
            while name in self._taken:
                name += "_"
            self._taken.add(name)
            self._names[edge] = name
        return self._names[edge]

    def _proto(
        self, data: IO[bytes] | None = None, location: str = "", with_params: bool = False
    ) -> Any:
        """The ModelProto. If there is a file for `data`, the larger constants go there."""
        from onnx import ModelProto, helper

        def info(port: Port) -> Any:
            return helper.make_tensor_value_info(port.name, DTYPE_CODES[port.dtype], port.shape)  # type: ignore[index]

        model = ModelProto(
            producer_name="novatorch", opset_import=[helper.make_opsetid("", self._graph.opset)]
        )
        model.ir_version = helper.find_min_ir_version_for(model.opset_import)
        graph = model.graph
        graph.name = "main"
        graph.input.extend(map(info, self._inputs))
        graph.output.extend(map(info, self._outputs))
        for edge, x in self._constants.items():
            if edge.name and self._keep_as_inputs:
                graph.input.append(info(Port(self._name(edge), x.dtype, tuple(x.shape))))
            if edge.name and not (self._export_params or with_params):
                continue
            if edge.name:
                tensor = graph.initializer.add(name=self._name(edge))
            else:  # as a node, so that nothing takes it for a weight
                node = graph.node.add(op_type="Constant", output=[self._name(edge)])
                tensor = node.attribute.add(name="value", type="TENSOR").t
            _fill(tensor, x, data, location)
        for own in self._graph.nodes:
            names = [[self._name(edge) for edge in edges] for edges in (own.inputs, own.outputs)]
            graph.node.append(helper.make_node(own.operator, *names, **own.attributes))
        for edge, port in zip(self._graph.outputs, self._outputs, strict=True):
            if self._name(edge) != port.name:
                graph.node.append(helper.make_node("Identity", [self._name(edge)], [port.name]))
        return model

    @property
    def model_proto(self) -> Any:
        """A new onnx.ModelProto, with the weights inside."""
        return self._proto()

    def optimize(self) -> None:
        """A hint. `export` has dropped dead and repeated nodes, and runtimes do the rest."""

    def _needs_external_data(self, wish: bool | None) -> bool:
        total = sum(x.nbytes for x in self._constants.values())
        return total > _MOST_BYTES or (total > _LARGE_BYTES if wish is None else wish)

    def save(
        self, destination: str | os.PathLike[str] | IO[bytes], *, external_data: bool | None = None
    ) -> None:
        """Writes the model. An old one stays whole until the new one is.

        Weights go to a second file, whose name has ".data" added, if `external_data` is true. By
        default they do so from 1 GiB on, and they must from 2 GiB on.
        """
        if hasattr(destination, "write"):
            if self._needs_external_data(bool(external_data)):
                raise ValueError("onnx.export: external data needs a path, not an open file")
            destination.write(self._proto().SerializeToString())
            return
        path = os.fspath(destination)
        if not self._needs_external_data(external_data):
            _write(path, self._proto())
            return
        path = os.path.realpath(path)
        final, spare = f"{path}.data", f"{path}.{os.urandom(4).hex()}.data"
        if not os.path.exists(final):
            with _replacing(final) as data:
                model = self._proto(data, os.path.basename(final))
            _write(path, model)
            return
        # Two files cannot change at once, so the model is first pointed at a spare name.
        with _replacing(spare) as data:
            model = self._proto(data, os.path.basename(spare))
        try:
            _write(path, model)
        except BaseException:
            os.remove(spare)
            raise
        with _replacing(final) as data, open(spare, "rb") as source:
            shutil.copyfileobj(source, data)
        for tensor in _tensors_of(model):
            if tensor.external_data:
                tensor.external_data[0].value = os.path.basename(final)
        _write(path, model)
        os.remove(spare)

    def checked_model(self, device: Any) -> Model:
        """The graph as our own reader loads it, after ONNX's checker has passed it."""
        from onnx import checker

        with contextlib.ExitStack() as stack:
            if not self._needs_external_data(None):
                contents = self._proto(with_params=True).SerializeToString()
                checker.check_model(contents, full_check=True)
                return load(io.BytesIO(contents), device)
            path = os.path.join(stack.enter_context(tempfile.TemporaryDirectory()), "model.onnx")
            with open(f"{path}.data", "wb") as data:
                _write(path, self._proto(data, "model.onnx.data", with_params=True))
            checker.check_model(path, full_check=True)
            return load(path, device)

    def __call__(self, *arguments: Any, **keywords: Any) -> tuple[Tensor, ...]:
        """Runs the graph on the CPU."""
        self._loaded = self._loaded or self.checked_model("cpu").requires_grad_(False)
        outputs = self._loaded(*arguments, **keywords)
        return outputs if isinstance(outputs, tuple) else (outputs,)


def _write(path: str, model: Any) -> None:
    with _replacing(path) as file:
        file.write(model.SerializeToString())


def _tensors_of(model: Any) -> Iterator[Any]:
    yield from model.graph.initializer
    yield from (node.attribute[0].t for node in model.graph.node if node.op_type == "Constant")


def _fill(tensor: Any, x: Tensor, data: IO[bytes] | None, location: str) -> None:
    tensor.data_type = DTYPE_CODES[x.dtype]
    tensor.dims.extend(x.shape)
    if data is None or x.nbytes <= _SMALL_BYTES:
        tensor.raw_data = bytes_of(x).tobytes()
        return
    data.write(bytes(-data.tell() % _ALIGNMENT))
    tensor.data_location = tensor.EXTERNAL
    for key, value in {"location": location, "offset": data.tell(), "length": x.nbytes}.items():
        tensor.external_data.add(key=key, value=str(value))
    data.write(bytes_of(x))
