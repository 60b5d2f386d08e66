"""Writes a case as an ONNX model, with ONNX's own op for each of its steps."""

from types import SimpleNamespace

import numpy as np
from onnx import helper, numpy_helper, shape_inference

_OPSET = 22


class _Builder:
    def __init__(self, dtype):
        self.dtype, self.nodes, self.constants, self.inputs = np.dtype(dtype), [], [], []

    def declare(self, name, shape=None):
        return helper.make_tensor_value_info(
            name, helper.np_dtype_to_tensor_dtype(self.dtype), shape
        )

    def name_of(self, x):
        if isinstance(x, _Value):
            return x.name
        array = np.asarray(x, np.int64 if isinstance(x, list) else self.dtype)
        self.constants.append(numpy_helper.from_array(array, f"c{len(self.constants)}"))
        return self.constants[-1].name

    def add(self, op, *operands, **attributes):
        name = f"v{len(self.nodes)}"
        self.nodes.append(
            helper.make_node(op, list(map(self.name_of, operands)), [name], **attributes)
        )
        return _Value(self, name)

    def model(self, values):
        outputs = [self.declare(value.name) for value in values]
        graph = helper.make_graph(self.nodes, "case", self.inputs, outputs, self.constants)
        model = helper.make_model(
            graph, opset_imports=[helper.make_opsetid("", _OPSET)], ir_version=10
        )
        return shape_inference.infer_shapes(model)


def _op(name, **attributes):
    return lambda x, *others: x.builder.add(name, x, *others, **attributes)


class _Value:
    def __init__(self, builder, name):
        self.builder, self.name = builder, name

    __add__, __sub__, __mul__, __truediv__, __matmul__ = map(
        _op, ("Add", "Sub", "Mul", "Div", "MatMul")
    )
    T = property(_op("Transpose"))

    @property
    def shape(self):
        graph = self.builder.model([self]).graph
        described = next(own for own in (*graph.input, *graph.output) if own.name == self.name)
        axes = described.type.tensor_type.shape.dim
        return tuple(axis.dim_value for axis in axes)

    def reshape(self, *shape):
        return self.builder.add("Reshape", self, list(shape))

    def sum(self, axis):
        return self.builder.add("ReduceSum", self, [axis], keepdims=0)

    def transpose(self, *order):
        return self.builder.add("Transpose", self, perm=order)

    def swapaxes(self, first, second):
        order = list(range(len(self.shape)))
        order[first], order[second] = order[second], order[first]
        return self.transpose(*order)


def _on_images(op):
    return lambda x, *rest: op(x.transpose(0, 3, 1, 2), *rest).transpose(0, 2, 3, 1)


_OPS = SimpleNamespace(
    **{name.lower(): _op(name) for name in ("Relu", "Exp", "Tanh", "Sign", "Gelu", "Softmax")},
    layer_norm=_op("LayerNormalization"),
    conv2d=_on_images(lambda x, kernel: _op("Conv")(x, kernel.transpose(3, 2, 0, 1))),
    max_pool2d=_on_images(_op("MaxPool", kernel_shape=[2, 2], strides=[2, 2])),
    # The runtime fuses the transpose and the scale into the product.
    attention=lambda q, k, v: _op("Softmax")(q @ k.swapaxes(-1, -2) * q.shape[-1] ** -0.5) @ v,
)


def model_of(case):
    builder = _Builder(case.dtype)
    for place, shape in enumerate(case.shapes(*case.sizes)):
        builder.inputs.append(builder.declare(f"x{place}", shape))
    results = case.function(_OPS, *(_Value(builder, own.name) for own in builder.inputs))
    return builder.model(results if isinstance(results, tuple) else [results])
