"""An audited model as one that a policy can be chosen for."""

from functools import cache

from fairsure.auditing.hidden import HiddenStates
from fairsure.auditing.predictions import Predictions
from fairsure.common.errors import FairsureError, unknown
from fairsure.decision.candidates import CandidateModel, Unreadable
from fairsure.decision.policy import TOO_LONG
from fairsure.results.analysis import ModelRun, Scored
from fairsure.results.gather import standard_of


def incumbent_name(models: list[Predictions], given: str | None) -> str:
    names = list(dict.fromkeys(model.model for model in models))
    if given is not None and given not in names:
        raise FairsureError(f"--incumbent: {unknown('model', given, names)}")
    return given or standard_of(names, names[0])


def candidate(
    model: Predictions,
    run: ModelRun,
    scored: Scored,
    hidden: HiddenStates | None,
    is_incumbent: bool,
    infer_groups: bool,
) -> CandidateModel:
    outputs = cache(run.outputs)
    too_long = Unreadable(TOO_LONG, lambda split: outputs(split).too_long)
    infers = infer_groups and model.has_logits and hidden and hidden.can_infer
    return CandidateModel(
        model.model,
        model.seed,
        scored.splits.__getitem__,
        outputs,
        cache(lambda split, noise: hidden.novelty(split))
        if hidden and hidden.has_enough_rows
        else None,
        too_long if model.outputs.too_long.size else None,
        cache(hidden.groups) if hidden and infers else None,
        model.has_logits,
        is_incumbent,
        model.source.scale,
    )
