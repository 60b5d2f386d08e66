"""Reads a model into its weights and a small graph in one of the opsets that the rules know."""

import contextlib
import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import onnx
from google.protobuf.message import DecodeError
from onnx import external_data_helper, helper, inliner, numpy_helper, version_converter

from knok_lab.ir.arrays import aligned_copy
from knok_lab.ir.errors import DTypeError, SourceError
from knok_lab.ir.types import DTYPES, Array, DType, as_dtype

OLDEST_OPSET = 18  # older models are converted to this
NEWEST_OPSET = 29  # an op that has changed since is refused
_MOST_KEPT_ELEMENTS = 256  # the converter and shape inference read small initializers


@dataclass(frozen=True)
class Model:
    name: str
    label: str  # what errors call the file
    graph: Any  # its large initializers are listed as inputs
    opsets: dict[str, int]
    weights: dict[str, Array]
    folder: Path | None  # where external data lies


def opsets_of(proto: Any) -> dict[str, int]:
    return {domain_of(opset): opset.version for opset in proto.opset_import}


def domain_of(proto: Any) -> str:
    return "" if proto.domain == "ai.onnx" else str(proto.domain)


def element_type(code: int) -> DType:
    is_named = code in onnx.TensorProto.DataType.values()
    try:
        return as_dtype(helper.tensor_dtype_to_np_dtype(code))
    except KeyError, DTypeError:
        name = onnx.TensorProto.DataType.Name(code) if is_named else code
        hint = f"The types are {', '.join(DTYPES)}."
        raise DTypeError(f"the element type {name}", hint) from None


def array_of(tensor: Any, folder: Path | None) -> Array:
    element_type(tensor.data_type)
    if external_data_helper.uses_external_data(tensor):
        _require_external_file(tensor, folder)
        (copy := onnx.TensorProto()).CopyFrom(tensor)  # reading leaves the bytes in the message
        tensor = copy
    try:
        return aligned_copy(numpy_helper.to_array(tensor, str(folder or "")))
    except (ValueError, OSError, onnx.checker.ValidationError) as error:
        raise SourceError(f"the data of {tensor.name!r} cannot be read", str(error)[:300]) from None


def _require_external_file(tensor: Any, folder: Path | None) -> None:
    location = {entry.key: entry.value for entry in tensor.external_data}.get("location", "")
    title = f"the external data of {tensor.name!r}, {location!r},"
    if folder is None:
        raise SourceError(f"{title} is not loaded", "Give the model's path instead.")
    if not Path(os.path.abspath(folder / location)).is_relative_to(folder):
        raise SourceError(f"{title} is outside the model's folder", "Keep it beside the model.")
    if not os.path.isfile(folder / location):
        raise SourceError(f"{title} is missing", f"It belongs in {folder}.")


def _parse(content: bytes, label: str) -> Any:
    try:
        proto = onnx.load_model_from_string(content)
    except DecodeError:
        is_pointer = content.startswith(b"version https://git-lfs")
        hint = "It is a Git LFS pointer." if is_pointer else "It is cut short, or of another kind."
        raise SourceError(f"{label} is not an ONNX model", hint) from None
    return proto


def _without_weights(proto: Any, weights: dict[str, Array]) -> Any:
    """The converter and shape inference copy their model several times."""
    graph = proto.graph
    inputs = [value for value in graph.input if value.name not in weights]
    small = []
    for tensor in graph.initializer:
        if tensor.name in weights and weights[tensor.name].size <= _MOST_KEPT_ELEMENTS:
            small.append(numpy_helper.from_array(weights[tensor.name], tensor.name))
        else:
            inputs.append(helper.make_tensor_value_info(tensor.name, tensor.data_type, tensor.dims))
    return helper.make_model(
        helper.make_graph(graph.node, graph.name, inputs, graph.output, small),
        opset_imports=proto.opset_import,
        functions=proto.functions,
    )


def _mend_resizes(graph: Any, opset: int) -> None:
    """The converter forgets that Resize measured and rounded otherwise before opset 11."""
    for node in graph.node:
        for attribute in node.attribute:
            if attribute.type == attribute.GRAPH:
                _mend_resizes(attribute.g, opset)
        if node.op_type == "Resize" and opset < 11:
            meaning = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "opset 10"}
            kept = [attribute for attribute in node.attribute if attribute.name not in meaning]
            del node.attribute[:]
            node.attribute.extend(
                [*kept, *map(helper.make_attribute, meaning, meaning.values(), strict=True)]
            )


def _modern(proto: Any, label: str) -> Any:
    opset = opsets_of(proto).get("", OLDEST_OPSET)
    if opset < 9 and any(node.op_type == "Scan" for node in proto.graph.node):
        hint = "Converting it would drop its batch axis."
        raise SourceError(f"{label} uses opset 8's Scan, which is not supported", hint)
    try:
        if proto.functions:
            proto = inliner.inline_local_functions(proto, convert_version=True)
        if opset < OLDEST_OPSET:
            proto = version_converter.convert_version(proto, OLDEST_OPSET)
            _mend_resizes(proto.graph, opset)
    except Exception as error:  # its C++ raises many kinds
        reason = str(error).rpartition("failed: ")[2][:300]
        raise SourceError(f"onnx could not convert {label} from opset {opset}", reason) from None
    return onnx.shape_inference.infer_shapes(proto)


def read_model(given: Any) -> Model:
    """From a path, a file's bytes, or a ModelProto, which is left as it is."""
    label, name, folder = "the model", "", None
    if isinstance(given, str | os.PathLike):
        path = Path(os.path.abspath(given))
        label, name, folder = path.name, path.stem, path.parent
        try:
            given = path.read_bytes()
        except OSError as error:
            raise SourceError(f"cannot read {given}", error.strerror or "") from None
    if isinstance(given, bytes):
        given = _parse(given, label)
    if not isinstance(given, onnx.ModelProto):
        raise SourceError(
            f"a {type(given).__name__} is not an ONNX model", "Give one, or its path."
        )
    if not (given.graph.output and given.opset_import):
        raise SourceError(f"{label} is not a whole ONNX model", "It has no outputs, or no opset.")
    if given.graph.sparse_initializer:
        raise SourceError(f"{label} has sparse initializers, which are not supported")
    weights = {}
    for tensor in given.graph.initializer:
        with contextlib.suppress(DTypeError):  # as an input, it is listed with all else that is
            weights[tensor.name] = array_of(tensor, folder)
    proto = _modern(_without_weights(given, weights), label)
    added = (
        initializer for initializer in proto.graph.initializer if initializer.name not in weights
    )  # by the converter
    weights |= {initializer.name: array_of(initializer, folder) for initializer in added}
    name = re.sub(r"\W+", "_", name or given.graph.name).strip("_") or "model"
    return Model(name, label, proto.graph, opsets_of(proto), weights, folder)
