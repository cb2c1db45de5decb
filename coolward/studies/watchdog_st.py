"""The BMS's watchdog as an IEC 61131-3 function block, in structured text."""

import re
from textwrap import indent

from coolward.site.site import Site
from coolward.site.wire import RawType
from coolward.studies.watchdog import Deed, TakeBackStep, heartbeat_of, in_words, place, priority, scale, take_back

_TYPES = dict(zip(RawType, ["BOOL", "INT", "UINT", "DINT", "UDINT", "LINT", "ULINT", "REAL", "LREAL"], strict=True))

_BLOCK = """\
{title}
FUNCTION_BLOCK CoolwardWatchdog
VAR_INPUT
    Inhibit : BOOL := FALSE; (* a life-safety sequence is active *)
    Ready : BOOL := TRUE; (* the last step's write has reached its device *)
{inputs}
END_VAR
VAR_OUTPUT
    Lost : BOOL; (* show this to the operator *)
{outputs}
END_VAR
{points}VAR
    Loss : R_TRIG;
    Stage : DINT := 0;
{memory}
END_VAR

{timing}
Lost := {expired};
Loss(CLK := Lost);
IF Loss.Q THEN
    Stage := 1;
ELSIF NOT Lost THEN
    Stage := 0;
END_IF;

{resets}(* One step a scan, so that each write is seen. *)
IF Stage >= 1 AND Stage <= {count} AND Ready AND NOT Inhibit THEN
    CASE Stage OF
{steps}
    END_CASE;
    Stage := Stage + 1;
END_IF;
END_FUNCTION_BLOCK
"""


def structured_text(site: Site) -> str | None:
    """None where the BMS has no logic to add. Raises `BadInput`."""
    beat, steps = heartbeat_of(site), take_back(site)
    if beat.kind in ("none", "refresh"):
        return None

    def points(*deeds: Deed) -> list[int]:
        return [*dict.fromkeys(step.point for step in steps if step.deed in deeds)]

    def declared(role: str, at: int, note: str = "", kind: str = "", more: str = "") -> str:
        kind = kind or _TYPES[site.points[at].location.type]
        return f"{_name(site, role, at)} : {kind}; {_comment(note + place(site, at) + more)}"

    inputs = [declared("Beat", at) for at in beat.points]
    inputs += [
        declared("Own", at, "the site's own raw setpoint for ", more=f". {scale(site, at)}")
        for at in points(Deed.RESTORE)
    ]
    freed = points(Deed.RELINQUISH)
    outputs = [
        declared("Null", at, f"when TRUE, write NULL at priority {priority(site, at)} to ", "BOOL") for at in freed
    ]
    written = [declared("Point", at) for at in points(Deed.RESTORE, Deed.WRITE)]
    memory, timing = [], []
    for at in beat.points:
        now, last, timer = (_name(site, role, at) for role in ("Beat", "Last", "Still"))
        memory += [f"{last} : {_TYPES[site.points[at].location.type]};", f"{timer} : TON;"]
        timing += [f"{timer}(IN := {now} = {last}, PT := T#{round(beat.timeout_s * 1000)}ms);", f"{last} := {now};"]
    cases = [
        f"{stage}: {_comment(in_words(site, step))}\n    {_statement(site, step)}"
        for stage, step in enumerate(steps, 1)
    ]
    return _BLOCK.format(
        title=_comment(f"Watchdog for coolward at {site.name}. Call one instance at every scan."),
        inputs=_lines(inputs),
        outputs=_lines(outputs),
        points=f"VAR_IN_OUT\n{_lines(written)}\nEND_VAR\n" if written else "",
        memory=_lines(memory),
        timing="\n".join(timing),
        expired=" OR ".join(f"{_name(site, 'Still', at)}.Q" for at in beat.points),
        resets="".join(f"{_name(site, 'Null', at)} := FALSE;\n" for at in freed),
        count=len(steps),
        steps=_lines(cases, depth=2),
    ).replace("\n\nEND_VAR", "\nEND_VAR")


def _statement(site: Site, step: TakeBackStep) -> str:
    if step.deed is Deed.RELINQUISH:
        return f"{_name(site, 'Null', step.point)} := TRUE;"
    location = site.points[step.point].location
    if step.raw is None:
        value = _name(site, "Own", step.point)
    elif location.type is RawType.BOOL:
        value = "TRUE" if step.raw else "FALSE"
    else:
        value = str(round(step.raw)) if location.whole else f"{step.raw:#.15G}"
    return f"{_name(site, 'Point', step.point)} := {value};"


def _name(site: Site, role: str, at: int) -> str:
    """The language ignores case, and allows only ASCII and single underscores. The number keeps names apart."""
    return "_".join([f"{role}{at}", *re.findall("[A-Za-z0-9]+", site.points[at].name)])[:32].rstrip("_")


def _comment(text: str) -> str:
    """Without the marks that could end a comment or begin a pragma."""
    return f"(* {re.sub(r'[^ -~]|[*{}]', '?', text.replace('°', 'deg'))} *)"


def _lines(lines: list[str], depth: int = 1) -> str:
    return indent("\n".join(lines), "    " * depth)
