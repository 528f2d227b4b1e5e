from snakemake.utils import min_version

from fairsure.report.files import PAGE, PUBLISHED
from fairsure.report.paper import NAMES
from fairsure.study.workflow.pipeline import Pipeline
from fairsure.study.workflow.stage import RUN, Stage, utility_command, own_environment

min_version("9.27")

# The pipeline layers config.yaml and the studies itself: Snakemake's merge cannot remove a key.
study = Pipeline(workflow, config)


wildcard_constraints:
    out=study.folders,
    job="[^/]+",


rule all:
    """Everything of the default study, or of the one in --configfile."""
    default_target: True
    input:
        study.target("all"),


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
