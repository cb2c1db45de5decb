import hashlib
import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor, wait

import numpy as np
import onnx
import pytest

from coolward.inference import model as module
from coolward.inference.model import InferenceError, Model
from coolward.site.errors import BadInput
from tests import onnx_models
from tests.onnx_models import node, save

SUMS = {"weights": [[1, 0], [1, 0], [0, 1]]}


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.onnx"


def sums(path, takes=(1, 3), gives=(1, 2), **options):
    return save(path, [node("MatMul", ["x", "weights"], ["y"])], SUMS, takes, gives, **options)


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
@pytest.mark.parametrize(("takes", "gives"), [([3], [2]), ([1, 3], [1, 2]), (["b", 3], ["b", 2]), ([None, "n"], None)])
def test_the_usual_exports_run(path, dtype, takes, gives):
    model = Model(sums(path, takes, gives, dtype=dtype), 3, 2)
    result = model.run(np.array([1.0, 2.0, 4.0]))
    assert (result.tolist(), result.dtype) == ([3, 4], np.float64)
    assert model.digest == hashlib.sha256(path.read_bytes()).hexdigest()


@pytest.mark.parametrize(
    ("make", "inputs", "outputs", "has"),
    [
        (sums, 4, 2, "takes 3 values"),
        (sums, 3, 1, "gives 2 values"),
        (lambda path: sums(path, [8, 3], [8, 2]), 3, 2, r"shape \[8, 3\]"),
        (lambda path: sums(path, [1, 1, 3], [1, 1, 2]), 3, 2, r"shape \[1, 1, 3\]"),
        (lambda path: sums(path, dtype=np.int64), 3, 2, r"takes tensor\(int64\)"),
        (lambda path: sums(path, more_inputs=["state"]), 3, 2, r"\['x', 'state'\]"),
        (lambda path: sums(path, ["b", "n"], None), 4, 2, "fails on 4 values"),
        (lambda path: save(path, [node("Neg", ["x"], ["y"])], {}, ["n"], ["n"]), 3, 2, "gives 3 values"),
    ],
)
def test_a_model_that_does_not_fit_is_refused_quietly_with_both_sides(path, make, inputs, outputs, has, capfd):
    with pytest.raises(BadInput, match=f"model.onnx: .*{has}.* lists {inputs} inputs and {outputs} outputs"):
        Model(make(path), inputs, outputs)
    assert capfd.readouterr() == ("", "")


def test_a_missing_corrupt_or_oversized_file_is_refused(path, monkeypatch, capfd):
    with pytest.raises(BadInput, match="cannot be read"):
        Model(path, 3, 2)
    for content in b"", b"not a model", sums(path).read_bytes()[:60]:
        path.write_bytes(content)
        with pytest.raises(BadInput, match="cannot be loaded"):
            Model(path, 3, 2)
    monkeypatch.setattr(module, "MOST_MB", 0)
    with pytest.raises(BadInput, match="larger than the limit"):
        Model(sums(path), 3, 2)
    assert capfd.readouterr() == ("", "")


def test_weights_outside_the_file_are_refused_since_the_digest_would_miss_them(path, monkeypatch):
    monkeypatch.chdir(path.parent)
    weights = {"weights": np.ones((3000, 2), np.float32)}  # onnxruntime finds large ones in the working folder
    save(path, [node("MatMul", ["x", "weights"], ["y"])], weights, [1, 3000], [1, 2])
    onnx.save(onnx.load(path), path, save_as_external_data=True, location="weights")
    with pytest.raises(BadInput, match="with its weights inside"):
        Model(path, 3000, 2)


def test_nan_in_the_trial_is_no_refusal(path):
    save(path, [node("Neg", ["x"], ["minus"]), node("Sqrt", ["minus"], ["y"])], {}, ["n"], ["n"])
    assert Model(path, 1, 1).run(np.array([-4.0])).tolist() == [2]


def test_an_endless_trial_neither_holds_up_the_start_nor_runs_on(path, monkeypatch):
    monkeypatch.setattr(module, "TRIAL_S", 0.1)
    Model(save(path, [onnx_models.loop("x", "y")], {"rounds": np.int64(2**62)}, ["n"], ["m"]), 3, 2)
    for thread in threading.enumerate():
        if thread.name == "model trial":
            thread.join(5)
            assert not thread.is_alive()


def test_an_output_whose_size_changes_is_an_error(path):
    nodes = [node("Greater", ["x", "zero"], ["keep"]), node("Compress", ["x", "keep"], ["y"])]
    model = Model(save(path, nodes, {"zero": 0.0}, [2], ["m"]), 2, 2)
    with pytest.raises(InferenceError, match="1 values in place of 2"):
        model.run(np.array([1.0, -1.0]))


def test_an_input_too_large_for_the_models_type_is_an_error(path):
    with pytest.raises(InferenceError, match="overflow"):
        Model(sums(path, dtype=np.float16), 3, 2).run(np.full(3, 1e5))


def test_an_interrupt_ends_the_run_under_way_and_no_later_one(path):
    model = Model(onnx_models.slow(path, [7], inputs=1, only_when_negative=True), 1, 1)
    with ThreadPoolExecutor() as pool:
        stuck = pool.submit(model.run, np.array([-1.0]))
        while wait([stuck], 0.05).not_done:
            model.interrupt()
    with pytest.raises(InferenceError, match="interrupted"):
        stuck.result()
    model.interrupt()
    assert model.run(np.array([1.0])).tolist() == [7]


def test_telemetry_is_off_before_onnxruntime_is_imported():
    script = """
import os, sys
class Watch:
    def find_spec(name, *_):
        if name == "onnxruntime":
            sys.exit(os.environ.get("ORT_DISABLE_TELEMETRY") != "1")
sys.meta_path.insert(0, Watch)
import coolward.inference.model
sys.exit(2)
"""
    assert (
        subprocess.run([sys.executable, "-c", script], env=os.environ | {"ORT_DISABLE_TELEMETRY": "0"}).returncode == 0
    )


def test_a_model_newer_than_the_runtime_is_refused_with_the_version_to_export(tmp_path):
    model = onnx.load(path := onnx_models.constant(tmp_path / "new.onnx", [0, 0]))
    model.opset_import[0].version = 99
    onnx.save(model, path)
    with pytest.raises(BadInput, match="Export it with opset 21"):
        Model(path, 4, 2)
