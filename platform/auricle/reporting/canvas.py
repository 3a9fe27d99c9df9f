"""Drawing one figure."""

import io
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import matplotlib
import matplotlib.figure

_STYLE = {
    "text.parse_math": False,  # a label such as $5_$ is text
    "text.usetex": False,
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
}


@contextmanager
def _styled() -> Iterator[None]:
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings(action="ignore"):  # of glyphs that the font lacks
        yield


class Canvas(matplotlib.figure.Figure):
    """A figure that a notebook shows without pyplot, and whose labels stay text wherever it is drawn."""

    def draw(self, renderer: Any) -> None:
        with _styled():
            super().draw(renderer)

    def png(self) -> bytes:
        self.savefig(buffer := io.BytesIO(), format="png", pil_kwargs={"compress_level": 3})
        return buffer.getvalue()

    _repr_png_ = png


@dataclass(frozen=True)
class Figure:
    name: str
    caption: str
    canvas: Canvas

    @cached_property
    def png(self) -> bytes:
        return self.canvas.png()


def short(text: str, most: int = 24) -> str:
    return text if len(text) <= most else text[: most - 1] + "…"


@contextmanager
def drawing(
    figures: list[Figure], name: str, caption: str, panels: int = 1, size: tuple[float, float] = (4.6, 3.6)
) -> Iterator[Any]:
    """Yield axes, and add what was drawn on them to `figures`."""
    with _styled():
        canvas = Canvas(size, dpi=130, layout="constrained")
        yield canvas.subplots(1, panels, squeeze=False)[0]
    figures.append(Figure(name, caption, canvas))


def stating(level: str, figures: list[Figure]) -> list[Figure]:
    """In the picture too, which may be pasted without its caption."""
    with _styled():
        for figure in figures:
            figure.canvas.suptitle(level.capitalize(), x=0.01, ha="left", color="dimgrey", size=9)
    return [replace(figure, caption=f"{figure.caption} {level.capitalize()}.") for figure in figures]


def heat_map(axes: Any, values: Any, columns: list[str], rows: list[str], **style: Any) -> None:
    axes.figure.colorbar(axes.imshow(values, **style), ax=axes, shrink=0.8)
    if max(len(columns), len(rows)) <= 40:
        tilt = {"rotation": 45, "ha": "right", "rotation_mode": "anchor"} if max(map(len, columns)) > 3 else {}
        size = 9 if len(columns) < 16 else 6
        axes.set_xticks(range(len(columns)), map(short, columns), fontsize=size, **tilt)
        axes.set_yticks(range(len(rows)), map(short, rows), fontsize=size)
