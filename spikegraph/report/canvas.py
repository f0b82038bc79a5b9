"""What every figure shares."""

import io
import math
import re
import warnings
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from matplotlib import font_manager, rc_context, rcParams
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from spikegraph.support import outputs
from spikegraph.support.terminal import printable

# Okabe and Ito's colours, which colour-blind readers can tell apart.
COLOURS = "#0072B2", "#E69F00", "#009E73", "#D55E00", "#CC79A7", "#56B4E9", "#777777"
BLUE, ORANGE, GREEN, RED, PURPLE, SKY, GREY = COLOURS
BESIDE: dict[str, Any] = {"loc": "center left", "bbox_to_anchor": (1, 0.5), "frameon": False, "fontsize": 8}  # legends
MOST_POINTS = 5000  # of a scatter plot
SUREST = 0.99999  # beyond it, float32 can hardly tell confidences apart
_SIZE = (7.0, 4.2)
_FORMS = "png", "svg", "pdf"
_LONGEST_LABEL = 40


def axes(ax: Axes | None) -> Axes:
    """The given axis, or one on a new pyplot figure."""
    if ax is None:
        from matplotlib import pyplot  # which picks a back end, so not before it is needed

        ax = pyplot.subplots(figsize=_SIZE, layout="constrained")[1]
    ax.spines[["top", "right"]].set_visible(False)
    return ax


def literal(text: object) -> str:
    """A user's text as a label: short, on one line, and never read as mathematics."""
    line = printable(str(text)).replace("\n", " ")
    return (line if len(line) <= _LONGEST_LABEL else line[: _LONGEST_LABEL - 1] + "…").replace("$", r"\$")


def percent(confidence: float) -> str:
    """With as many decimals as tell it from 100%."""
    if confidence > SUREST:
        return f"> {percent(SUREST)}"
    return f"{confidence:.{max(0, math.ceil(-math.log10(1 - confidence) - 2 - 1e-6))}%}"


def _drawn(draws: tuple[Callable[..., object], ...], form: str) -> tuple[bytes, set[int]]:
    """The picture, and the characters that its fonts lack."""
    columns, rows = min(2, len(draws)), math.ceil(len(draws) / 2)
    figure, buffer = Figure((_SIZE[0] * columns, _SIZE[1] * rows), dpi=130, layout="constrained"), io.BytesIO()
    for draw, panel in zip(draws, figure.subfigures(rows, columns, squeeze=False).flat, strict=False):
        draw(ax=panel.subplots())
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        figure.savefig(buffer, format=form)
    return buffer.getvalue(), {
        int(found[1]) for each in caught if (found := re.match(r"Glyph (\d+)", str(each.message)))
    }


def _fonts_with(characters: set[int]) -> list[str]:
    fonts = {each.name: each.fname for each in font_manager.fontManager.ttflist if "Last Resort" not in each.name}
    return [
        name
        for name, file in sorted(fonts.items())
        if Path(file).is_file() and any(map(font_manager.get_font(file).get_char_index, characters))
    ]


def rendered(*draws: Callable[..., object], form: str = "png") -> bytes:
    """What each `draw(ax=...)` draws, two to a row. It needs no screen."""
    picture, lacking = _drawn(draws, form)
    if lacking and (fonts := _fonts_with(lacking)):
        with rc_context({"font.family": [*rcParams["font.family"], *fonts]}):
            picture, lacking = _drawn(draws, form)
    if lacking:
        notice = (
            "No installed font has some letters of the names, so the pictures show boxes. The Noto fonts have most."
        )
        warnings.warn(notice, stacklevel=1)
    return picture


def save_pictures(place: Path, pictures: Mapping[str, Callable[..., object]], force: bool) -> list[str]:
    """All in one file, where `place` has a picture's suffix. Otherwise it is a folder, with a PNG for each."""
    if pictures and (form := place.suffix[1:].lower()) in _FORMS and not place.is_dir():
        outputs.write(place, rendered(*pictures.values(), form=form), force)
        return [str(place)]
    paths = [place / f"{name}.png" for name in pictures]
    for path, draw in zip(paths, pictures.values(), strict=True):
        outputs.write(path, rendered(draw), force)
    return [str(path) for path in paths]
