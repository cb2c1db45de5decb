"""The docs against the code."""

import re
from pathlib import Path

from coolward.safety.causes import Cause

ROOT = Path(__file__).parents[1]
SAFETY = (ROOT / "docs/safety.md").read_text(encoding="utf-8")


def chart():
    rows = [
        f"| {cause.meaning[0].upper()}{cause.meaning[1:]} | `{cause.state}` | {cause.clears.value} |" for cause in Cause
    ]
    return "\n".join(["| Cause | State | Clears |", "|---|---|---|", *rows])


def test_the_state_chart_is_the_supervisors_table():
    assert chart() in SAFETY, f"Put this in docs/safety.md:\n{chart()}"


def test_each_rule_has_a_test_named_after_it():
    tests = "".join(path.read_text(encoding="utf-8") for path in ROOT.glob("tests/**/test_*.py"))
    rules = re.findall(r"\*\*([A-Z]\d)\*\*", SAFETY)
    assert len(rules) > 20
    assert [rule for rule in rules if f"def test_{rule.lower()}_" not in tests] == []
