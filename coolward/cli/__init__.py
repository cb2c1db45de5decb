"""The command line. Each command imports its work when it runs, so that `--help` is quick."""

import io
import sys
from collections.abc import Callable

from cyclopts import App, CycloptsError, Parameter

from coolward.cli import certificates, check, demo, describe, drill, fit, operate, plant, simulate, watchdog, witness
from coolward.site.errors import BadInput

app = App(
    name="coolward",
    help="Saves cooling power in data centres without overheating them.",
    default_parameter=Parameter(negative=()),
    result_action="return_int_as_exit_code_else_zero",
    exit_on_error=False,
)
_COMMANDS: list[Callable[..., int | None]] = [
    demo.demo, describe.init, describe.discover, certificates.certificates, check.check, watchdog.watchdog,
    operate.run, operate.status, operate.mode, operate.approve, operate.ack, operate.reload,
    operate.release, plant.plant, simulate.simulate, fit.fit,
    witness.witness, drill.drill,
]  # fmt: skip
for order, command in enumerate(_COMMANDS):
    app.command(command, sort_key=order)


def main() -> None:
    """Exits with 0 for success, 1 for a failed check or verdict, and 2 for bad input."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")  # °C, whatever the locale
    try:
        sys.exit(app())
    except CycloptsError:  # it has printed itself
        sys.exit(2)
    except BadInput as error:
        print(error, file=sys.stderr)
        sys.exit(2)
