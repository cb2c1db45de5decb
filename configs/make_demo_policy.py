"""Make demo-policy.onnx: `python configs/make_demo_policy.py [OUTPUT]`.

The policy has learnt nothing from a plant. It is a small tanh network, fitted by least squares to a rule of thumb:

- Run the fan just fast enough for the air to warm by 13 K across the racks.
- Supply air at 24 °C, and 0.5 K colder for each kelvin that the return air is above 34 °C.

That is a little too eager: it never looks at the rack inlets, so the rectifier has something to correct. The loop is
stable, since a kelvin of supply air moves the return air by about a kelvin, which the rule answers with half.
"""

import sys
from pathlib import Path

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import TensorProto, helper, numpy_helper

type Floats = NDArray[np.float64]

# These follow demo.toml.
INPUTS, RETURN_AIR, IT_POWER = 4, 0, 2
LOWEST, HIGHEST = np.array([14.0, 40.0]), np.array([24.0, 100.0])
RATED_AIRFLOW_KW_K = 12 * 1.006

SPANS = {RETURN_AIR: (15.0, 60.0), IT_POWER: (0.0, 180.0)}
UNITS_PER_INPUT = 16


def rule_of_thumb(inputs: Floats) -> Floats:
    """Supply air in °C and fan speed in %, for each row of inputs."""
    supply_c = 24 - 0.5 * (inputs[:, RETURN_AIR] - 34)
    fan_pct = 100 * inputs[:, IT_POWER] / (13 * RATED_AIRFLOW_KW_K)
    return np.column_stack([supply_c, fan_pct]).clip(LOWEST, HIGHEST)


def fit() -> dict[str, Floats]:
    """The hidden units are soft steps spread evenly along each input, so only the output layer needs fitting."""
    hidden = np.zeros((INPUTS, len(SPANS), UNITS_PER_INPUT))
    hidden_bias = np.zeros((len(SPANS), UNITS_PER_INPUT))
    for group, (column, span) in enumerate(SPANS.items()):
        centres, width = np.linspace(*span, UNITS_PER_INPUT, retstep=True)
        hidden[column, group], hidden_bias[group] = 1 / width, -centres / width
    layer = {"hidden": hidden.reshape(INPUTS, -1), "hidden_bias": hidden_bias.ravel()}

    inputs = np.zeros((60 * 60, INPUTS))
    grid = np.meshgrid(*(np.linspace(*span, 60) for span in SPANS.values()))
    inputs[:, list(SPANS)] = np.reshape(grid, (len(SPANS), -1)).T
    features = np.column_stack([np.tanh(inputs @ layer["hidden"] + layer["hidden_bias"]), np.ones(len(inputs))])
    weights = np.linalg.lstsq(features, 2 * (rule_of_thumb(inputs) - LOWEST) / (HIGHEST - LOWEST) - 1)[0]
    return layer | {"output": weights[:-1], "output_bias": weights[-1]}


def build() -> onnx.ModelProto:
    weights = fit() | {"lowest": np.array(-1.0), "highest": np.array(1.0)}
    graph = helper.make_graph(
        [
            helper.make_node("Gemm", ["readings", "hidden", "hidden_bias"], ["sums"]),
            helper.make_node("Tanh", ["sums"], ["steps"]),
            helper.make_node("Gemm", ["steps", "output", "output_bias"], ["fitted"]),
            helper.make_node("Clip", ["fitted", "lowest", "highest"], ["setpoints"]),
        ],
        "demo policy",
        [helper.make_tensor_value_info("readings", TensorProto.FLOAT, ["batch", INPUTS])],
        [helper.make_tensor_value_info("setpoints", TensorProto.FLOAT, ["batch", len(LOWEST)])],
        # Rounded, so that the last bits of a linear algebra library do not change the file; + 0.0 mends -0.0.
        [
            numpy_helper.from_array(np.asarray(array.round(6) + 0.0, np.float32), name)
            for name, array in weights.items()
        ],
    )
    return helper.make_model(graph, ir_version=10, opset_imports=[helper.make_opsetid("", 21)])


if __name__ == "__main__":
    onnx.save(build(), sys.argv[1] if len(sys.argv) > 1 else Path(__file__).with_name("demo-policy.onnx"))
