"""Audits: the analysis of an existing model from its predictions, with no training.

An audit gives the same fairness and uncertainty results, and the same report, as the training
pipeline. It imports torch only if it has to run a Hugging Face model to get the predictions.

Start with `run.py`, which takes an audit from the user's settings (`settings.py`) to a folder of
results. It has two steps:

1. `reading.py` turns a table into one `Predictions` (`predictions.py`) for each model in it.
   `locate_outputs.py` finds the outputs, and `classes.py` matches their classes to the labels.
   `checks.py` and `stacked_models.py` refuse ambiguous tables, and `description.py` says how the
   table was read.
2. `auditor.py` measures the models, and chooses a policy that sends uncertain rows to human review.
   `splits.py` says which rows serve for what, `scoring.py` which uncertainty scores are possible,
   and `cautions.py` what to warn about. `measuring.py` computes one model's metrics, and
   `candidates.py` prepares it for the choice of a policy.

Three further modules answer what a regulator or a release process asks. `impact.py` compares how
often the groups get the favourable outcome, `less_discriminatory.py` searches for models and
thresholds that treat them more alike, and `regressions.py` tests new models against the one in use.
"""
