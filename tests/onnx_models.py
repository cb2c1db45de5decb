"""Small ONNX models for tests. Each function writes one to `path`, and returns the path."""

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

node = helper.make_node


def save(path, nodes, constants, takes, gives, dtype=np.float32, more_inputs=()):
    """A model from `x` of shape `takes` to `y` of shape `gives`. Lists among the constants become `dtype`."""
    kind = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    arrays = {name: np.asarray(value, getattr(value, "dtype", dtype)) for name, value in constants.items()}
    graph = helper.make_graph(
        nodes,
        "test",
        [helper.make_tensor_value_info(name, kind, takes) for name in ("x", *more_inputs)],
        [helper.make_tensor_value_info("y", kind, gives)],
        [numpy_helper.from_array(array, name) for name, array in arrays.items()],
    )
    onnx.save(helper.make_model(graph, ir_version=10, opset_imports=[helper.make_opsetid("", 21)]), path)
    return path


def _constant_plus(path, nodes, constants, outputs, inputs):
    """`outputs`, plus zero times the scalar `extra` that `nodes` make."""
    last = [node("Mul", ["extra", "zero"], ["nothing"]), node("Add", ["outputs", "nothing"], ["y"])]
    constants = constants | {"zero": 0.0, "outputs": [list(outputs)]}
    return save(path, nodes + last, constants, [1, inputs], [1, len(outputs)])


def constant(path, outputs, inputs=4):
    return _constant_plus(path, [node("ReduceMin", ["x"], ["extra"], keepdims=0)], {}, outputs, inputs)


def nan_when_negative(path, outputs, inputs=4):
    """Gives `outputs`, or NaN while any input is below zero."""
    nodes = [node("ReduceMin", ["x"], ["least"], keepdims=0), node("Sqrt", ["least"], ["extra"])]
    return _constant_plus(path, nodes, {}, outputs, inputs)


def loop(start, result, condition=""):
    """A node that turns `rounds` times, at about a microsecond each, and passes `start` on as `result`."""
    info = helper.make_tensor_value_info
    body = helper.make_graph(
        [node("Identity", ["go"], ["go_on"]), node("Identity", ["carried"], ["passed"])],
        "round",
        [info("n", TensorProto.INT64, []), info("go", TensorProto.BOOL, []), info("carried", TensorProto.FLOAT, None)],
        [info("go_on", TensorProto.BOOL, []), info("passed", TensorProto.FLOAT, None)],
    )
    return node("Loop", ["rounds", condition, start], [result], body=body)


def slow(path, outputs, inputs=4, only_when_negative=False):
    """Runs until it is interrupted. With `only_when_negative`, gives `outputs` at once unless an input is negative."""
    nodes = [
        node("ReduceMin", ["x"], ["least"], keepdims=0),
        node("Less", ["least", "threshold"], ["stuck"]),
        loop("least", "extra", "stuck"),
    ]
    constants = {"rounds": np.int64(2**62), "threshold": 0.0 if only_when_negative else np.inf}
    return _constant_plus(path, nodes, constants, outputs, inputs)
