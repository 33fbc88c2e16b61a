"""Small charts as inline SVG. Every label has a place of its own, so none can overlap another."""

import math
from collections.abc import Mapping, Sequence

from markupsafe import Markup

WIDTH, HEIGHT = 420, 230
LEFT, RIGHT, TOP, BOTTOM = 58, 36, 24, 44
COLOURS = ["#0b5cad", "#8a8f98", "#d9730d", "#1a8a5a", "#9a4fc4", "#c23b5a", "#8a6d1d"]
Points = Sequence[tuple[float, float]]
Ticks = Sequence[tuple[float, str]]


def svg(width: float, height: float, title: str, parts: Sequence[Markup]) -> Markup:
    opening = Markup('<svg viewBox="0 0 {0:.0f} {1:.0f}" width="{0:.0f}" role="img" aria-label="{2}">')
    return opening.format(width, height, title) + Markup().join(parts) + Markup("</svg>")


def text(x: float, y: float, content: str, anchor: str = "middle", style: str = "") -> Markup:
    return Markup('<text x="{:.0f}" y="{:.0f}" text-anchor="{}" class="{}">{}</text>').format(
        x, y, anchor, style, content
    )


def line(x1: float, y1: float, x2: float, y2: float, style: str) -> Markup:
    return Markup('<path d="M{:.0f} {:.0f}L{:.0f} {:.0f}" class="{}"/>').format(x1, y1, x2, y2, style)


def box(x: float, y: float, width: float, height: float, style: str, title: str = "") -> Markup:
    shape = Markup('<rect x="{:.1f}" y="{:.1f}" width="{:.1f}" height="{:.1f}" class="{}"><title>{}</title></rect>')
    return shape.format(x, y, width, height, style, title)


def fitted(content: str, width: float) -> str:
    """Cut to fit at 12 px, by a generous estimate of each letter's width."""
    used = 0.0
    for index, letter in enumerate(content):
        used += (
            4.5
            if letter in "iljtf .,;:'|()"
            else 7.7
            if letter.isascii() and letter not in "mw" and not letter.isupper()
            else 9.5
            if letter.isupper() and letter not in "MW"
            else 13
        )
        if used > width - 12 and index < len(content) - 1:
            return content[:index].rstrip() + "…"
    return content


def _x(fraction: float) -> float:
    return LEFT + fraction * (WIDTH - LEFT - RIGHT)


def _y(fraction: float) -> float:
    return HEIGHT - BOTTOM - fraction * (HEIGHT - TOP - BOTTOM)


def _frame(x_ticks: Ticks, y_ticks: Ticks, x_title: str, y_title: str) -> list[Markup]:
    parts = [text(_x(0.5), HEIGHT - 6, x_title), text(4, 12, y_title, "start")]
    for place, label in y_ticks:
        parts += [line(_x(0), _y(place), _x(1), _y(place), "grid"), text(LEFT - 6, _y(place) + 4, label, "end")]
    return parts + [text(_x(place), _y(0) + 18, label) for place, label in x_ticks]


def _short(count: float) -> str:
    return f"{count / 1e6:g}M" if count >= 1e6 else f"{count / 1e3:g}k" if count >= 1e4 else f"{count:,.0f}"


def histogram(bins: dict[int, int], labels: dict[int, str], cutoff: float, width: float) -> Markup:
    """Bin b holds the scores up to cutoff + b widths. A masked bin has a count of 0, and is drawn hollow."""
    first, last = min(0, *bins), max(1, *bins)
    steps, decades = last - first + 1, max(2, math.ceil(math.log10(max(*bins.values(), 10) + 1)))
    x_ticks = [
        ((edge - first + 1) / steps, f"{cutoff + edge * width:.3g}")
        for edge in range(first - 1, last + 1)
        if edge % math.ceil(steps / 5) == 0
    ]
    parts = _frame(
        x_ticks, [(power / decades, _short(10**power)) for power in range(1, decades + 1)], "score", "patients"
    )
    for step, count in bins.items():
        top = _y(math.log10(count or 3) / decades)
        style = ("in" if step > 0 else "out") + ("" if count else " masked")
        parts.append(
            box(_x((step - first) / steps) + 0.5, top, _x(1 / steps) - LEFT - 1, _y(0) - top, style, labels[step])
        )
    at = _x((1 - first) / steps)
    return svg(
        WIDTH,
        HEIGHT,
        "Score distribution",
        [*parts, line(at, TOP - 6, at, _y(0), "cut"), text(max(at, 100), 12, "cutoff")],
    )


def _series(points: Points, colour: str, marked: bool) -> Markup:
    path = (
        "M"
        + "L".join(f"{_x(x):.0f} {_y(y):.0f}" for x, y in points)
        + "".join(f"M{_x(x):.0f} {_y(y):.0f}h0" for x, y in points)
    )
    dots = (
        Markup('<path d="{}" stroke="{}" class="dots"/>').format(path[path.index("M", 1) :], colour)
        if marked
        else Markup()
    )
    return Markup('<path d="{}" stroke="{}" class="series"/>').format(path, colour) + dots


def unit_curves(
    curves: Mapping[str, Points], colours: dict[str, str], x_title: str, y_title: str, diagonal: bool = False
) -> Markup:
    ticks = [(step / 4, f"{step / 4:g}") for step in range(5)]
    parts = _frame(ticks, ticks, x_title, y_title) + [line(_x(0), _y(0), _x(1), _y(1), "cut")] * diagonal
    parts += [
        _series(points, colours[name], diagonal or len(points) < 4)
        for name, points in reversed(list(curves.items()))
        if points
    ]
    return svg(WIDTH, HEIGHT, f"{y_title} against {x_title}", parts)


def timeline(days: Sequence[str], counts: Sequence[int]) -> Markup:
    top = max(40, math.ceil(max(counts) / 40) * 40)
    points = [(index / (len(days) - 1), count / top) for index, count in enumerate(counts)]
    ticks = [(step / 4, _short(top * step / 4)) for step in range(1, 5)]
    parts = [
        *_frame([(0.02, days[0]), (0.98, days[-1])], [(0, ""), *ticks], "run", "patients"),
        _series(points, COLOURS[0], len(days) < 40),
    ]
    return svg(WIDTH, HEIGHT, "Cohort size over the runs", parts)


def waterfall(parts: Sequence[tuple[str, float]], cutoff: float) -> Markup:
    """Each bar starts where the last one ended; the final bar is the score."""
    ends = [sum(amount for _, amount in parts[: index + 1]) for index in range(len(parts))]
    low, high = min(0, cutoff, *ends), max(0, cutoff, *ends)

    def at(score: float) -> float:
        return 350 + 380 * (score - low) / ((high - low) or 1)

    bars = [(name, end - amount, end, f"{amount:+.2f}") for (name, amount), end in zip(parts, ends, strict=True)]
    bars.append(("score", 0, ends[-1], f"{ends[-1]:.2f}"))
    drawn = [text(at(cutoff), 14, "cutoff"), line(at(cutoff), 20, at(cutoff), 28 + 24 * len(bars), "cut")]
    for row, (name, start, end, label) in enumerate(bars):
        y = 26 + 24 * row
        drawn += [text(280, y + 13, fitted(name, 276), "end"), text(338, y + 13, label, "end")]
        drawn.append(
            box(at(min(start, end)), y, max(1, abs(at(end) - at(start))), 17, "in" if end >= start else "out", name)
        )
    return svg(770, 32 + 24 * len(bars), "Parts of the score", drawn)
