"""A policy from an ONNX file."""

import math

import numpy as np

from coolward.inference.model import InferenceError, Model
from coolward.site.decision import PolicyFailure, Proposal
from coolward.site.policy import OnnxSpec
from coolward.site.site import Site
from coolward.site.snapshot import Quality, Snapshot

_FAR_OUT = 10.0
"""Of a unit-scaled output. Beyond it the model is broken, or gives physical values."""


class OnnxPolicy:
    def __init__(self, site: Site, spec: OnnxSpec) -> None:
        """Raises `BadInput` if the model does not fit `spec`."""
        self._site, self._spec = site, spec
        self._inputs = np.array(spec.inputs)
        self._model = Model(spec.file, len(spec.inputs), len(spec.outputs))
        self.digest = self._model.digest

    def propose(self, time_s: float, snapshot: Snapshot) -> Proposal | PolicyFailure:
        """Never raises. Values are not clipped, so that the rectifier and the journal see what the model wanted."""
        if (quality := snapshot.quality[self._inputs]).any():
            bad = {self._site.point_names[at]: Quality(q) for at, q in zip(self._inputs, quality, strict=True) if q}
            named = ", ".join(f"{name} is {why.name.lower()}" for name, why in list(bad.items())[:3])
            more = f", and {len(bad) - 3} more" if len(bad) > 3 else ""
            return PolicyFailure(f"the model lacks an input: {named}{more}")
        try:
            outputs = self._model.run(snapshot.values[self._inputs])
        except InferenceError as error:
            return PolicyFailure(f"the model failed: {error}")
        wanted = dict(zip(self._spec.outputs, outputs.tolist(), strict=True))
        setpoints = []
        for at, control in enumerate(self._site.controls):
            if (value := wanted.get(at)) is None:
                value = snapshot.unchanged(control)
            elif self._spec.output_scale == "unit":
                if _FAR_OUT < abs(value) < math.inf:
                    return PolicyFailure(f"the model gave {value:.3g} for {control.name}, far outside -1 to 1")
                value = control.from_unit(value)
            if not math.isfinite(value):
                return PolicyFailure(f"the model gave {'NaN' if math.isnan(value) else 'infinity'} for {control.name}")
            setpoints.append(value)
        return Proposal(tuple(setpoints))

    def interrupt(self) -> None:
        """From another thread: make a `propose` that is under way return a failure."""
        self._model.interrupt()
