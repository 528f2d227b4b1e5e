"""Move the text label of each point in a scatter plot to the nearest spot where it covers nothing.

A label's *anchor* is the point that it names. A *box* is a 2 × 2 array in pixels, whose rows are
the lower-left and the upper-right corner. Lengths in `_POINTS` are typographic points, 72 to the
inch.
"""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.backend_bases import RendererBase
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from matplotlib.text import Annotation, Text

# A label is tried at each of these distances from its anchor, in each direction, in this order.
DISTANCES_POINTS = np.array([6, 13, 21, 30, 42, 56, 75, 100])
ANGLES = np.radians([45, 135, -45, -135, 0, 180, 90, -90, 20, 160, -20, -160, 70, 110, -70, -110])
DIRECTIONS = np.column_stack([np.cos(ANGLES), np.sin(ANGLES)])
CORNER_SIGNS = np.array([[-1], [1]])  # a centre plus these times half a size is a box
MARKER_RADIUS_POINTS = 4
LABEL_PADDING_POINTS = 1.5
ERROR_BAR_PADDING_PIXELS = 0.5
OUTSIDE_PENALTY = 2  # leaving the axes is as bad as this many overlaps


def place_labels(figure: Figure) -> None:
    """Freeze the layout, then move the labels clear of each other, the points and error bars."""
    renderer = FigureCanvasAgg(figure).get_renderer()
    if layout := figure.get_layout_engine():
        layout.execute(figure)
    # Positions in pixels must not change from here on. Unlike "none", None also saves a whole
    # trial drawing each time that the figure is saved.
    figure.set_layout_engine(None)
    for axes in figure.axes:
        _place_axes_labels(axes, renderer, pixels_per_point=figure.dpi / 72)


def _place_axes_labels(axes: Axes, renderer: RendererBase, pixels_per_point: float) -> None:
    """Place the labels greedily, each at the first spot with the fewest overlaps.

    A label keeps the line to its anchor only if it is further away than the nearest distance.
    """
    labels = [text for text in axes.texts if isinstance(text, Annotation)]
    anchors = [axes.transData.transform(label.xy) for label in labels]
    marker_corners = CORNER_SIGNS * MARKER_RADIUS_POINTS * pixels_per_point
    occupied_boxes = [anchor + marker_corners for anchor in anchors] + _find_error_bar_boxes(axes)
    axes_box = axes.bbox.get_points()
    for label, anchor in zip(labels, anchors, strict=True):
        label_size = np.array(Text.get_window_extent(label, renderer).size)  # without its line
        offsets = _list_candidate_offsets(label_size, pixels_per_point)
        half_size = label_size / 2 + LABEL_PADDING_POINTS * pixels_per_point
        candidate_boxes = (anchor + offsets)[:, None] + CORNER_SIGNS * half_size
        best = _choose_box(candidate_boxes, np.array(occupied_boxes), axes_box)
        label.xyann = tuple(offsets[best] / pixels_per_point)
        if label.arrow_patch:
            label.arrow_patch.set_visible(best >= len(DIRECTIONS))
        occupied_boxes.append(candidate_boxes[best])


def _find_error_bar_boxes(axes: Axes) -> list[np.ndarray]:
    """Return a thin box around each error bar, which matplotlib holds as a line segment."""
    boxes = []
    for collection in axes.collections:
        if not isinstance(collection, LineCollection):
            continue
        for segment in collection.get_segments():
            if len(segment):
                corners = np.sort(axes.transData.transform(segment), axis=0)
                boxes.append(corners + CORNER_SIGNS * ERROR_BAR_PADDING_PIXELS)
    return boxes


def _list_candidate_offsets(label_size: np.ndarray, pixels_per_point: float) -> np.ndarray:
    """Return the offsets to try from an anchor to its label's centre, as candidates × 2, in pixels.

    The centre moves outward by up to half the label's width and height, so that the distance is to
    the label's near edge.
    """
    to_near_edge = DISTANCES_POINTS[:, None, None] * pixels_per_point * DIRECTIONS
    edge_to_centre = np.clip(2 * DIRECTIONS, -1, 1) * label_size / 2
    return (to_near_edge + edge_to_centre).reshape(-1, 2)


def _choose_box(candidates: np.ndarray, occupied: np.ndarray, axes_box: np.ndarray) -> int:
    """Return the index of the first candidate box that overlaps the fewest occupied boxes.

    A candidate that is not wholly inside the axes gets a penalty.
    """
    # These are candidates × 1 × (x, y), and so broadcast against the occupied boxes.
    lower_corners = candidates[:, None, 0]
    upper_corners = candidates[:, None, 1]
    overlaps = ((lower_corners < occupied[:, 1]) & (upper_corners > occupied[:, 0])).all(axis=2)
    is_outside = ((lower_corners <= axes_box[0]) | (upper_corners >= axes_box[1])).any(axis=(1, 2))
    return int(np.argmin(overlaps.sum(axis=1) + OUTSIDE_PENALTY * is_outside))
