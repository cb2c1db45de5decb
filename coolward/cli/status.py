"""A daemon's status, for a person."""

from datetime import UTC, datetime
from typing import Any

from coolward.cli.output import print_table


def print_status(status: dict[str, Any]) -> None:
    going = ", going to shadow once it has handed back" if status["going_to_shadow"] else ""
    print(f"{status['site']} is in {status['mode']} mode{going}. State {status['state']}: {status['reason']}.\n")
    waiting = status["waiting"]
    moves = waiting["moves"] if waiting else status.get("commanded", {})

    def shown(name: str, value: float | None) -> str:
        return "unknown" if value is None else f"{round(value, 2):g} {status['units'][name]}".strip()

    def note(name: str) -> str:
        if name in moves:
            return f"{'proposed' if waiting else 'commanded'}: {shown(name, moves[name])}"
        return "overridden" if name in status["overridden"] else status["outcomes"].get(name, "")

    print_table(
        ["control", "in force", ""], [(n, shown(n, value), note(n)) for n, value in status["setpoints"].items()]
    )
    if waiting:
        print(f"\nTo accept, run `coolward approve {waiting['id']}` within {waiting['expires_in_s']:.0f} s.")
    if status["alarms"]:
        print()
        print_table(["priority", "since (UTC)", "alarm", "acknowledged by"], map(_row, status["alarms"]))
    if status.get("stored") is False:
        print("\nThis could not be stored yet, so a restart may undo it. Check the disk.")


def _row(alarm: dict[str, Any]) -> tuple[str, ...]:
    since = datetime.fromtimestamp(alarm["since_utc_s"], UTC)
    return alarm["priority"], f"{since:%Y-%m-%d %H:%M:%S}", alarm["text"], alarm["acknowledged_by"] or ""
