# Rules that compute uncertainty scores and metrics from the models' stored outputs.
#
# A `Stage` looks up each job's inputs, command and resources in the plan that fairsure made from
# the config. `{out}` is the results folder, and `{job}` is a job's name with a hash of its settings
# and inputs.

SCORE = Stage(pipeline, "score")


rule score:
    """Compute one model's uncertainty scores, with their metrics and curves.

    The inputs `predict` and `sample` are its outputs and its Monte Carlo dropout passes. A job for
    out-of-distribution rows also reads `ood`, the outputs on those rows, and `labelled`, the scores
    of the test rows to compare them with.
    """
    input:
        prepare=SCORE.input("prepare"),
        predict=SCORE.input("predict"),
        sample=SCORE.input("sample"),
        ood=SCORE.input("ood"),
        labelled=SCORE.input("labelled"),
    output:
        directory("{out}cache/score/{job}"),
    log:
        "{out}logs/score/{job}.log",
    priority: 2
    conda:
        current_conda_environment
    resources:
        mem_mb=SCORE.memory_mb,
        runtime=SCORE.minutes,
    params:
        command=SCORE.command,
    shell:
        RUN_WITH_LOG


COLLECT = Stage(pipeline, "collect")


rule collect:
    """Gather the results of all models into one set of tables, with confidence intervals."""
    input:
        results=COLLECT.input("results"),
    output:
        directory("{out}cache/collect/{job}"),
    log:
        "{out}logs/collect/{job}.log",
    conda:
        current_conda_environment
    resources:
        mem_mb=COLLECT.memory_mb,
        runtime=COLLECT.minutes,
    params:
        command=COLLECT.command,
    shell:
        RUN_WITH_LOG
