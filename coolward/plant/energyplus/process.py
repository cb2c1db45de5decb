"""One run of EnergyPlus, seen from outside its process."""

import json
import re
import shutil
import subprocess
import sys
import weakref
from array import array
from collections.abc import Sequence
from pathlib import Path
from tempfile import mkdtemp
from typing import IO, cast

from coolward.plant.energyplus import engine
from coolward.plant.energyplus.model import Model
from coolward.site.errors import BadInput

_OUTPUT = "output.txt"
_COMPLAINT = re.compile(r"\*\* +(?:Severe|Fatal) +\*\* +(.*)")


def _end(child: subprocess.Popen[bytes], folder: Path) -> None:
    child.kill()
    child.communicate()
    shutil.rmtree(folder, ignore_errors=True)


class Process:
    def __init__(self, model: Model, plan: engine.Plan, weather: Path, start_day: int) -> None:
        self._path = model.path
        self._report_bytes = 8 * (len(plan.variables) + len(plan.constants) + len(plan.meters))
        self._folder = folder = Path(mkdtemp(prefix="coolward-energyplus-"))
        (folder / engine.MODEL).write_text(json.dumps(model.starting(start_day)), encoding="utf-8")
        (folder / engine.PLAN).write_text(json.dumps(plan), encoding="utf-8")
        shutil.copyfile(weather, folder / engine.WEATHER)
        with (folder / _OUTPUT).open("wb") as output:
            self._child = child = subprocess.Popen(
                [sys.executable, "-P", engine.__file__, folder],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=output,
                bufsize=0,
                cwd=folder,
                start_new_session=True,  # Ctrl-C is for the parent, which then closes it
            )
        self._orders, self._reports = cast(IO[bytes], child.stdin), cast(IO[bytes], child.stdout)
        self.close = weakref.finalize(self, _end, child, folder)

    def step(self, order: Sequence[float]) -> list[float]:
        """Raises `BadInput` if EnergyPlus has stopped."""
        report = b""
        try:
            self._orders.write(array("d", order))
            while len(report) < self._report_bytes and (more := self._reports.read(self._report_bytes - len(report))):
                report += more
        except BrokenPipeError:
            pass
        if len(report) < self._report_bytes:
            reason = self._reason()
            self.close()
            raise BadInput(f"{self._path}: EnergyPlus stopped: {reason}")
        return array("d", report).tolist()

    def _reason(self) -> str:
        status = self._child.wait()
        errors, output = (
            file.read_text(encoding="utf-8", errors="replace") if file.exists() else ""
            for file in (self._folder / engine.ERRORS, self._folder / _OUTPUT)
        )
        complaints = _COMPLAINT.findall(errors) if "Fatal" in errors else output.splitlines()[-1:]
        return " / ".join(complaints[-4:]) or f"its process ended with status {status}."
