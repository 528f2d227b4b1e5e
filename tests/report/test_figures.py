"""Figures at the width at which they are printed."""

import numpy as np
import pytest
from matplotlib.collections import LineCollection
from matplotlib.text import Text
from support import predictions, run_here, skewed_rows, small_study

import fairsure
from fairsure.common.errors import FairsureError
from fairsure.report.files import SavedFigures


@pytest.fixture(scope="module")
def out(tmp_path_factory):
    folder = tmp_path_factory.mktemp("study")
    skewed_rows(40, seed=1).assign(x0=9.0).to_csv(folder / "far.csv", index=False)
    settings = small_study(
        folder,
        skewed_rows(600),
        data={"ood": [str(folder / "far.csv")]},
        methods=["standard", "btj", "bteo"],
        seeds=[1, 2],
        training={"max_epochs": 1},
        recommend=False,
        figure_width=5,
    )
    return run_here(settings)[1]


def labels_of(figure):
    """The texts that are not on ticks, since matplotlib keeps unused ticks outside the axes."""
    ticks = {
        text
        for axes in figure.axes
        for axis in (axes.xaxis, axes.yaxis)
        for tick in axis.majorTicks + axis.minorTicks
        for text in (tick.label1, tick.label2)
    }
    return [text for text in figure.findobj(Text) if text.get_text() and text not in ticks]


def test_every_figure_fits_one_column_with_text_of_seven_points(out):
    study, views = fairsure.load(out), SavedFigures.read(out).views
    assert len(views) >= 7
    for view in views:
        figure = study.figure(view.name, width=3.03)
        assert figure.get_figwidth() == 3.03 and figure.get_figheight() < 8.6, view.name
        assert min(text.get_fontsize() for text in figure.findobj(Text)) >= 7, view.name
        figure.draw_without_rendering()
        page = figure.bbox.padded(1)
        for text in labels_of(figure):
            corners = Text.get_window_extent(text).get_points()
            assert all(page.contains(*corner) for corner in corners), (view.name, text)


def test_warnings_are_in_the_caption_and_error_bars_inside_the_axes(out):
    study = fairsure.load(out)
    figure = study.figure("tradeoff")
    assert figure.get_figwidth() == 5
    inside = " ".join(text.get_text() for text in labels_of(figure))
    assert "Generated data" in inside and "warning" not in inside and "Bars" not in inside
    assert "standard deviation" in figure.get_label() and "rows" in figure.get_label()
    for axes in figure.axes:
        bars = [each for each in axes.collections if isinstance(each, LineCollection)]
        ends = np.concatenate([segment for bar in bars for segment in bar.get_segments()])
        assert all(axes.viewLim.contains(*end) for end in ends)


def test_an_audit_gives_the_same_figure_in_memory_and_from_its_folder(tmp_path):
    audited = fairsure.audit(predictions(), bootstrap=0)
    audited.save(tmp_path)
    name = SavedFigures.read(tmp_path).views[-1].name
    first, second = (each.figure(name, width=4) for each in (audited, fairsure.load(tmp_path)))
    for figure in (first, second):
        figure.canvas.draw()
    np.testing.assert_array_equal(first.canvas.buffer_rgba(), second.canvas.buffer_rgba())
    with pytest.raises(FairsureError, match="Did you mean 'calibration'"):
        audited.figure("calibraton")
    with pytest.raises(FairsureError, match="in inches"):
        audited.figure(name, width=240)
