import shlex
import sys

from snakemake.utils import min_version

from fairsure.paper.outputs import NAMES
from fairsure.results.files import PUBLISHED
from fairsure.workflow import Pipeline, own_environment

min_version("9.0")

# The pipeline layers config.yaml and the studies itself: Snakemake's merge cannot remove a key.
study = Pipeline(workflow, config)
PYTHON = shlex.quote(sys.executable)
SCRIPT = shlex.quote(f"{workflow.basedir}/scripts/run_job.py")
JOB = f"{PYTHON} {SCRIPT} {{params.plan:q}} {{params.job:q}}"
LOGGED = "2>&1 | tee {log:q} >&2"
RUN = f"{JOB} {LOGGED}"
ON_DEVICE = f"{JOB} --gpu {{resources.gpu}} --pick-card {{resources.local_gpu}} {LOGGED}"


wildcard_constraints:
    out="(.+/)?",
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
include: "workflow/rules/evaluate.smk"
include: "workflow/rules/decide.smk"
include: "workflow/rules/report.smk"
include: "workflow/rules/paper.smk"
