# The entry point of fairsure's Snakemake workflow.
#
# A study is all that one config runs. `Pipeline` plans the study's jobs when this file is read, and
# the rules in workflow/rules/ look up each job in that plan. They use the names imported here. In
# their paths, `{out}` is the study's results folder and `{job}` names one job of a rule.

from snakemake.utils import min_version

from fairsure.report.files import PAGE, PUBLISHED
from fairsure.report.paper import NAMES
from fairsure.study.workflow.pipeline import Pipeline
from fairsure.study.workflow.stage import (
    RUN_WITH_LOG,
    Stage,
    current_conda_environment,
    utility_command,
)

min_version("9.27")

# There is no `configfile:` directive. fairsure merges the user's config with config.yaml or a base
# study itself, because Snakemake's merge cannot remove a key.
pipeline = Pipeline(workflow, config)


wildcard_constraints:
    out=pipeline.out_pattern,
    job="[^/]+",


rule all:
    """Make every output of the default study, or of the one in --configfile."""
    default_target: True
    input:
        pipeline.target_inputs("all"),


include: "workflow/rules/start.smk"
include: "workflow/rules/source.smk"
include: "workflow/rules/prepare.smk"
include: "workflow/rules/encode.smk"
include: "workflow/rules/train.smk"
include: "workflow/rules/search.smk"
include: "workflow/rules/predict.smk"
include: "workflow/rules/score.smk"
include: "workflow/rules/decide.smk"
include: "workflow/rules/report.smk"
include: "workflow/rules/paper.smk"
