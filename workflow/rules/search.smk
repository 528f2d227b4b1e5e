# Rules that compare the points of a hyperparameter grid, after a model is trained for each.
#
# A `Stage` looks up each job's inputs, command and resources in the plan that fairsure made from
# the config. `{out}` is the results folder, and `{job}` is a job's name with a hash of its settings
# and inputs.

SELECT = Stage(pipeline, "select")


rule select:
    """Pick the grid point with the best validation results, in one step of the search."""
    input:
        points=SELECT.input("points"),
    output:
        folder=directory("{out}cache/select/{job}"),
        record="{out}cache/select/{job}/record.json",
    log:
        "{out}logs/select/{job}.log",
    localrule: True
    conda:
        pipeline.environment
    params:
        command=SELECT.command,
    shell:
        RUN_WITH_LOG


SWEEP = Stage(pipeline, "sweep")


rule sweep:
    """Gather the test results of every grid point into one table."""
    input:
        points=SWEEP.input("points"),
    output:
        folder=directory("{out}cache/sweep/{job}"),
        record="{out}cache/sweep/{job}/record.json",
    log:
        "{out}logs/sweep/{job}.log",
    localrule: True
    conda:
        pipeline.environment
    params:
        command=SWEEP.command,
    shell:
        RUN_WITH_LOG
