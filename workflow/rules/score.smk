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
        folder=directory("{out}cache/score/{job}"),
        scores="{out}cache/score/{job}/scores.parquet",
    log:
        "{out}logs/score/{job}.log",
    priority: 2
    conda:
        pipeline.environment
    resources:
        mem_mb=SCORE.memory_mb,
        runtime=SCORE.minutes,
        turn=SCORE.turn,
    params:
        command=SCORE.command,
    shell:
        RUN_WITH_LOG


RUN_FILES = RunFiles(pipeline)


rule run_files:
    """Link one model's cached results to a path that names its setup, method and seed.

    The file has either its logits and hidden states (`outputs`) or its uncertainty scores, on the
    rows of one split. The same folder gets the links for the other splits too.
    """
    input:
        outputs=RUN_FILES.outputs,
        scores=RUN_FILES.scores,
        started=pipeline.start_marker,
    output:
        "{out}runs/{setup}/{method}/seed_{seed}/{eval_split}/{split}_{kind}.parquet",
    log:
        "{out}logs/runs/{setup}/{method}/seed_{seed}/{eval_split}/{split}_{kind}.log",
    wildcard_constraints:
        setup="[^/]+",
        method="[^/]+",
        seed=r"\d+",
        eval_split="imbalanced|balanced",
        split="[a-z]+",
        kind="outputs|scores",
    localrule: True
    conda:
        pipeline.environment
    params:
        command=RUN_FILES.command,
    shell:
        RUN_WITH_LOG


COLLECT = Stage(pipeline, "collect")


rule collect:
    """Gather the results of all models into one set of tables, with confidence intervals."""
    input:
        results=COLLECT.input("results"),
    output:
        folder=directory("{out}cache/collect/{job}"),
        metrics="{out}cache/collect/{job}/metrics.parquet",
    log:
        "{out}logs/collect/{job}.log",
    conda:
        pipeline.environment
    resources:
        mem_mb=COLLECT.memory_mb,
        runtime=COLLECT.minutes,
    params:
        command=COLLECT.command,
    shell:
        RUN_WITH_LOG
