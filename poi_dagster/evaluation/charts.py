"""Charts, as SVG that needs no network."""

import base64
import io
from collections.abc import Mapping
from itertools import cycle
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from poi_dagster.evaluation.contents import Case

if TYPE_CHECKING:
    from matplotlib.figure import Figure

CASE_VISITS = 8
KM_PER_DEGREE = 111.2
WIDE, CASE_WIDE, NARROW = 7, 4.6, 3.6
"""Inches. A chart is drawn again for a phone, since shrinking it would shrink its text."""
LABEL_INCHES = 0.19
DASHES = ("solid", (0, (4, 2)), (0, (1, 1.5)), (0, (5, 1.5, 1, 1.5)))


def loss_curve(history: pd.DataFrame) -> str:
    """As a Markdown image."""
    figure, axes = _figure(5, 2.6)
    axes.plot(history["step"], history["loss"], marker=".", label="train")
    axes.plot(history["step"], history["validation_loss"], marker=".", label="validation")
    axes.set(xlabel="step", ylabel="loss")
    axes.legend(frameon=False)
    return f"![loss curve]({_data_url(figure, 'png')})"


def interval_chart(rows: pd.DataFrame, published: Mapping[str, float], metric: str, width: float) -> str:
    figure, axes = _figure(width, 0.9 + 0.3 * (len(rows) + len(published)))
    errors = np.nan_to_num([rows["value"] - rows["ci_low"], rows["ci_high"] - rows["value"]])
    axes.errorbar(rows["value"], rows["method"], xerr=errors, fmt="o", color="#1f5fa8", capsize=3)
    names = [f"{name} (published)" for name in published]
    axes.plot(list(published.values()), names, "D", color="#a8641f", mfc="none")
    axes.invert_yaxis()
    axes.set(xlabel=f"test {metric.upper()}, 95% intervals", xlim=(0, None))
    return _data_url(figure)


def distance_curve(outcomes: Mapping[str, pd.DataFrame], width: float) -> str:
    """Methods whose curves are the same share one line, and the dashes let close ones show through each other."""
    figure, axes = _figure(width, 4.4)
    limits, curves = np.geomspace(0.05, 100, 60), dict[tuple[float, ...], list[str]]()
    for method, rows in outcomes.items():
        km = rows.loc[rows["split"] == "test", "distance_km"].to_numpy()
        curves.setdefault(tuple((km[:, None] <= limits).mean(axis=0)), []).append(method)
    for (curve, methods), dashes in zip(curves.items(), cycle(DASHES)):
        axes.plot(limits, curve, linestyle=dashes, label=" = ".join(methods))
    axes.set(
        xscale="log",
        xlabel="km from first guess to true place",
        ylabel="share of test queries",
        ylim=(0, 1),
    )
    axes.xaxis.set_major_formatter("{x:g}")
    axes.minorticks_off()
    figure.legend(frameon=False, ncols=int(width / 1.7), loc="outside lower center")
    return _data_url(figure)


def case_map(case: Case, width: float) -> str:
    table, recent = case.query.catalog.table, case.query.history.place[-CASE_VISITS:]
    latitude, longitude = case.truth["latitude"], case.truth["longitude"]

    def km(places: np.ndarray) -> np.ndarray:
        east = (table["longitude"].to_numpy()[places] - longitude + 180) % 360 - 180
        return KM_PER_DEGREE * np.stack(
            [east * np.cos(np.radians(latitude)), table["latitude"].to_numpy()[places] - latitude]
        )

    shown = np.hstack([km(recent), km(case.predicted), [[0], [0]]])
    centre, reach = (shown.max(axis=1) + shown.min(axis=1)) / 2, max(np.ptp(shown, axis=1).max() * 0.6, 0.5)
    city = km(np.arange(len(table)))
    figure, axes = _figure(width, width + 0.5)
    in_view = city[:, (np.abs(city - centre[:, None]) < reach).all(axis=0)]
    axes.scatter(*in_view[:, :3000], s=4, c="#cfd4da", linewidths=0, rasterized=True)
    if len(case.candidates):
        axes.scatter(
            *km(case.candidates), s=26, facecolors="none", edgecolors="#3a9a6b", label="candidate sets"
        )
    axes.plot(*km(recent), ".-", color="#555", linewidth=0.8, label="latest check-ins")
    axes.scatter(0, 0, s=260, marker="*", c="#e0a020", label="truth", zorder=3)
    axes.scatter(*km(case.predicted), s=30, c="#1f5fa8", label="predictions", zorder=4)
    # The axes take all of the width but that of their labels.
    points, size = km(case.predicted).T, 2 * reach * LABEL_INCHES / (width - 0.7)
    spots = label_spots(points - centre, -centre, size, reach) + centre
    for rank, (point, spot) in enumerate(zip(points, spots, strict=True), start=1):
        axes.plot(*np.transpose([point, spot]), color="#1f5fa8", linewidth=0.6, zorder=4)
        disc = {"boxstyle": "circle,pad=0.12", "facecolor": "white", "edgecolor": "#1f5fa8", "linewidth": 0.6}
        axes.text(
            *spot,
            str(rank),
            size=9,
            weight="bold",
            color="#1f5fa8",
            ha="center",
            va="center",
            bbox=disc,
            zorder=5,
        )
    axes.set(
        xlim=centre[0] + [-reach, reach],
        ylim=centre[1] + [-reach, reach],
        aspect=1,
        xlabel="km east",
        ylabel="km north",
    )
    figure.legend(frameon=False, ncols=2, loc="outside lower center")
    return _data_url(figure)


def label_spots(points: np.ndarray, truth: np.ndarray, size: float, reach: float) -> np.ndarray:
    """For each point, the nearest spot within `reach` of 0, 0 where a label of this size covers no label or point."""
    steps = np.stack(np.meshgrid(*[np.arange(8, -9, -1) / 2] * 2), axis=-1).reshape(-1, 2)
    steps, taken = steps[np.argsort(np.hypot(*steps.T), kind="stable")] * size, [truth, *points]
    for point in points:
        spots = point + steps
        is_clear = np.linalg.norm(spots[:, None] - np.array(taken), axis=2).min(axis=1) > 1.05 * size
        taken.append(spots[np.argmax(is_clear & (np.abs(spots).max(axis=1) < reach - size / 2))])
    return np.reshape(taken[1 + len(points) :], (-1, 2))


def _figure(width: float, height: float) -> tuple["Figure", Any]:
    from matplotlib.figure import Figure  # slow to import

    figure = Figure((width, height), layout="constrained")
    axes = figure.subplots()
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(alpha=0.2)
    return figure, axes


def _data_url(figure: "Figure", kind: str = "svg") -> str:
    image = io.BytesIO()
    figure.savefig(image, format=kind, dpi=150 if kind == "svg" else 80)
    return f"data:image/{'svg+xml' if kind == 'svg' else kind};base64,{base64.b64encode(image.getvalue()).decode()}"
