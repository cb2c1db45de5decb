"""A report as one HTML file that needs nothing else, and prints well. Names from files stay text."""

import base64
import io
import warnings
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import jinja2
import matplotlib
from matplotlib.figure import Figure

matplotlib.rcParams.update(
    {"text.parse_math": False, "svg.fonttype": "none", "svg.hashsalt": "", "axes.grid": True, "grid.color": "0.9"}
)


class Section(NamedTuple):
    heading: str
    text: str = ""
    table: Sequence[Sequence[str]] = ()
    """Its first row is the header."""
    plot: Figure | None = None


def figure() -> Figure:
    return Figure((9, 3), layout="constrained")


def page(title: str, sections: Iterable[Section]) -> str:
    pages = jinja2.Environment(loader=jinja2.PackageLoader("coolward.studies", ""), autoescape=True)
    return pages.get_template("page.html").render(title=title, sections=sections, image=_image)


def _image(plot: Figure) -> str:
    with warnings.catch_warnings(action="ignore"):  # of letters that matplotlib's font lacks; the browser draws them
        plot.savefig(svg := io.BytesIO(), format="svg", metadata=dict.fromkeys(["Date", "Creator", "Format", "Type"]))
    return f"data:image/svg+xml;base64,{base64.b64encode(svg.getvalue()).decode()}"
