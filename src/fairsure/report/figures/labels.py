"""Moving each point's label to the nearest free spot."""

import numpy as np
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from matplotlib.text import Annotation, Text

DISTANCES = np.array([6, 13, 21, 30, 42, 56, 75, 100])  # points
ANGLES = np.radians([45, 135, -45, -135, 0, 180, 90, -90, 20, 160, -20, -160, 70, 110, -70, -110])
DIRECTIONS = np.column_stack([np.cos(ANGLES), np.sin(ANGLES)])
CORNERS = np.array([[-1], [1]])


def place_labels(figure: Figure) -> None:
    """Lay the figure out, then place its annotations clear of each other, points and bars."""
    renderer = FigureCanvasAgg(figure).get_renderer()
    figure.draw_without_rendering()
    figure.set_layout_engine("none")
    pixels = figure.dpi / 72
    for axes in figure.axes:
        labels = [text for text in axes.texts if isinstance(text, Annotation)]
        anchors = [axes.transData.transform(label.xy) for label in labels]
        bars = [
            np.sort(axes.transData.transform(line), axis=0) + [[-0.5], [0.5]]
            for lines in axes.collections
            if isinstance(lines, LineCollection)
            for line in lines.get_segments()
            if len(line)
        ]
        # A box is its lower and its upper corner.
        taken = [*(anchor + CORNERS * 4 * pixels for anchor in anchors), *bars]
        inside = axes.bbox.get_points()
        for label, anchor in zip(labels, anchors, strict=True):
            size = np.array(Text.get_window_extent(label, renderer).size)
            shifts = DISTANCES[:, None, None] * pixels * DIRECTIONS + _lean(DIRECTIONS) * size / 2
            shifts = shifts.reshape(-1, 2)
            boxes = (anchor + shifts)[:, None] + CORNERS * (size / 2 + 1.5 * pixels)
            lows, highs, others = boxes[:, None, 0], boxes[:, None, 1], np.array(taken)
            overlaps = ((lows < others[:, 1]) & (highs > others[:, 0])).all(axis=2).sum(axis=1)
            sticks_out = ((lows <= inside[0]) | (highs >= inside[1])).any(axis=(1, 2))
            best = int(np.argmin(overlaps + 2 * sticks_out))
            label.xyann = tuple(shifts[best] / pixels)
            if label.arrow_patch:
                label.arrow_patch.set_visible(best >= len(DIRECTIONS))
            taken.append(boxes[best])


def _lean(direction: np.ndarray) -> np.ndarray:
    return np.clip(2 * direction, -1, 1)
