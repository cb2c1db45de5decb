"""Mutation testing of the gate and the supervisor, by mutmut, on a temporary copy.

Lists each equivalent mutant with its reason. Exits with 1 on any other survivor, or on a reason that no longer
explains exactly one.
"""

import argparse
import contextlib
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).parents[1]
MODULES = ["gate", "grid", "supervisor", "causes", "findings"]
TESTS = ["gate", "grid", "trips", "findings"]
SETTINGS = f"""
[tool.mutmut]
source_paths = ["coolward"]
only_mutate = {[f"coolward/safety/{module}.py" for module in MODULES]}
also_copy = ["configs"]
pytest_add_cli_args_test_selection = {[f"tests/safety/test_{name}.py" for name in TESTS]}
pytest_add_cli_args = ["--assert=plain", "--tb=no", "-k", "not whatever_is_wished"]
"""

_CHECKED = "The loop above has already checked these lengths."
_SIGN = "Only the sign is used, and `_value` never returns the value in force, so the divisor is not zero."
_DIRECTION = "`snap` uses only the sign of its direction."
_HAIR = "It differs only at exactly ROUNDING, the allowance for float noise, where either answer is right."
# A piece of the mutated line, and why it does what the original does.
EQUIVALENT = {
    "Trip(None, -math.inf, ())": "The finding of this blank trip is never read.",
    "accounts, strict=None))": _CHECKED,
    "accounts, strict=False))": _CHECKED,
    "accounts, ))": _CHECKED,
    "sign / (value - account.in_force) > 0": _SIGN,
    "sign / (value - account.in_force) < 0": _SIGN,
    "low, +2)": _DIRECTION,
    "high, -2)": _DIRECTION,
    "low >= high + ROUNDING": _HAIR,
    "abs(value - now) <= ROUNDING": _HAIR,
    "<= max(control.deadband, control.tolerance) - ROUNDING": _HAIR,
    "(value - account.commanded) <= ROUNDING": _HAIR,
}


def mutate(copy, patterns):
    """Each mutant that was tried, with its outcome and, if it lived, the lines that it has in place of ours."""
    for folder in "coolward", "configs", "tests":
        shutil.copytree(ROOT / folder, copy / folder, ignore=shutil.ignore_patterns("__pycache__", "configs"))
    (copy / "pyproject.toml").write_text((ROOT / "pyproject.toml").read_text() + SETTINGS)
    environment = os.environ | {"PYTHONPATH": "", "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1", "OPENBLAS_NUM_THREADS": "1"}

    def mutmut(*arguments):
        command = [sys.executable, "-m", "mutmut", *arguments]
        done = subprocess.run(command, cwd=copy, env=environment, capture_output=True, text=True)
        if done.returncode:
            sys.exit(done.stdout[-3000:] + done.stderr)
        return done.stdout

    mutmut("run", "--max-children=1", *patterns)
    with contextlib.chdir(copy):  # mutmut reads its settings from the working directory
        from mutmut.mutation.diff_apply import get_diff_for_mutant

        for line in mutmut("results", "--all=true").splitlines():
            name, outcome = line.strip().split(": ")
            if outcome != "not checked" or not patterns:
                diff = [] if outcome == "killed" else get_diff_for_mutant(name).splitlines()[2:]
                added, removed = (" ".join(row[1:].strip() for row in diff if row[0] == mark) for mark in "+-")
                yield name, outcome, added or f"without {removed}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("patterns", nargs="*", help="of the mutants to try, such as '*.gate.*'; by default all")
    patterns = parser.parse_args().patterns
    with tempfile.TemporaryDirectory() as folder:
        mutants = [*mutate(Path(folder), patterns)]

    alive = {name: code for name, outcome, code in mutants if outcome != "killed"}
    print(f"{len(mutants) - len(alive)} of {len(mutants)} mutants killed.")
    stale = False
    for piece, reason in EQUIVALENT.items():
        names = [name for name, code in alive.items() if piece in code]
        if len(names) == 1:
            print(f"Equivalent: {names[0]}\n    {alive.pop(names[0])}\n    {reason}")
        elif names or not patterns:
            print(f"STALE: `{piece}` matches {len(names)} survivors.")
            stale = True
    for name, code in alive.items():
        print(f"SURVIVED: {name}\n    {code}")
    return int(stale or bool(alive))


if __name__ == "__main__":
    sys.exit(main())
