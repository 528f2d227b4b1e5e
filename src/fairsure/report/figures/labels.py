"""Moving each point's label to the nearest free spot."""

import numpy as np
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from matplotlib.text import Annotation, Text
from matplotlib.transforms import Bbox

DISTANCES = (6, 13, 21, 30, 42, 56, 75, 100)  # points
ANGLES = np.radians([45, 135, -45, -135, 0, 180, 90, -90, 20, 160, -20, -160, 70, 110, -70, -110])


def place_labels(figure: Figure) -> None:
    """Lay the figure out, then place its annotations clear of each other, points and bars."""
    renderer = FigureCanvasAgg(figure).get_renderer()
    figure.draw_without_rendering()
    figure.set_layout_engine("none")
    pixels = figure.dpi / 72
    for axes in figure.axes:
        labels = [text for text in axes.texts if isinstance(text, Annotation)]
        anchors = [axes.transData.transform(label.xy) for label in labels]
        taken = [Bbox([anchor, anchor]).padded(4 * pixels) for anchor in anchors]
        bars = [
            line
            for c in axes.collections
            if isinstance(c, LineCollection)
            for line in c.get_segments()
        ]
        taken += [
            Bbox(np.sort(axes.transData.transform(bar), axis=0)).padded(0.5)
            for bar in bars
            if len(bar)
        ]
        for label, anchor in zip(labels, anchors, strict=True):
            size = np.array(Text.get_window_extent(label, renderer).size)
            spots = [
                (distance, anchor + direction * distance * pixels + _lean(direction) * size / 2)
                for distance in DISTANCES
                for direction in np.column_stack([np.cos(ANGLES), np.sin(ANGLES)])
            ]
            boxes = [
                Bbox([centre - size / 2, centre + size / 2]).padded(1.5 * pixels)
                for _, centre in spots
            ]
            clashes = [
                box.count_overlaps(taken) + 2 * (axes.bbox.count_contains(box.corners()) < 4)
                for box in boxes
            ]
            best = int(np.argmin(clashes))
            label.xyann = tuple((spots[best][1] - anchor) / pixels)
            if label.arrow_patch:
                label.arrow_patch.set_visible(spots[best][0] > DISTANCES[0])
            taken.append(boxes[best])


def _lean(direction: np.ndarray) -> np.ndarray:
    return np.clip(2 * direction, -1, 1)
