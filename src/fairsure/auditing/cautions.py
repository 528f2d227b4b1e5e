"""What a reader must know about how an audited model's outputs were understood."""

from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from fairsure.auditing.predictions import Predictions
from fairsure.auditing.scoring import NO_PROBABILITY, obstacle, single_scores
from fairsure.common.errors import full_list
from fairsure.common.notes import Note
from fairsure.results.analysis import ScoredRun
from fairsure.sources.columns import OutputColumns
from fairsure.sources.ties import is_tied


def about(model: Predictions, precedence: list[int]) -> Iterator[str]:
    source, outputs, size = model.source, model.outputs, len(model.rows)
    if not model.decides_itself and (ties := int(is_tied(outputs.logits).sum())):
        order = full_list(source.classes[code] for code in precedence)
        yield (
            f"{ties:,} of {size:,} rows are tied between classes. They go to the one with the "
            f"highest mean probability, in the order {order}. A column of predictions would "
            "settle them."
        )
    if not isinstance(source, OutputColumns) or not source.by_class:
        return
    if source.prediction:
        chosen = outputs.logits[np.arange(size), outputs.decisions]
        departs = int(np.sum(chosen < outputs.logits.max(axis=1)))
        yield (
            f"The column {source.prediction!r} decides. In {departs:,} of {size:,} rows it is not "
            "the likeliest class. Its seeds make no ensemble, and a policy with class offsets "
            "or a dial overrules it."
        )


def left_out(models: list[Predictions]) -> Iterator[str]:
    reasons = defaultdict(list)
    for model in models:
        for score in single_scores().values():
            if reason := obstacle(score, model):
                reasons[reason].append(score.title)
        if model.source.kind == "score":
            reasons[NO_PROBABILITY].append("calibration error")
        if model.source.kind == "decisions":
            reasons["it needs a probability or a confidence"].append("calibration error")
    for reason, titles in reasons.items():
        yield f"Left out, because {reason}: {full_list(dict.fromkeys(titles))}."


def stray_classes(model: Predictions, scored: ScoredRun) -> list[Note]:
    """A column such as logit_margin is easily taken for a class."""
    predictions = scored.splits["test"]["prediction"]
    strays = predictions[~predictions.isin(model.rows["label"].dropna().unique())]
    if strays.empty:
        return []
    text = (
        f"It predicts {full_list(strays.unique())}, which is never a label, {len(strays):,} times."
    )
    return [scored.tags.note("few_rows", f"{text} Is that a class?")]
