# Rules that choose a policy and save it for use on new rows.
#
# A policy is a trained model with a rule for which rows go to human review. A goal is a promise
# about it, such as a limit on its error rate.
#
# A `Stage` looks up each job's inputs, command and resources in the plan that fairsure made from
# the config. `{out}` is the results folder, and `{job}` is a job's name with a hash of its settings
# and inputs.

VET = Stage(pipeline, "vet")


rule vet:
    """Warn, before any training, of goals that a class or group has too few rows to prove."""
    input:
        prepare=VET.input("prepare"),
    output:
        folder=directory("{out}cache/vet/{job}"),
        record="{out}cache/vet/{job}/record.json",
    log:
        "{out}logs/vet/{job}.log",
    priority: 10
    localrule: True
    conda:
        pipeline.environment
    params:
        command=VET.command,
    shell:
        RUN_WITH_LOG


RECOMMEND = Stage(pipeline, "recommend")


rule recommend:
    """Choose a model, its review thresholds and its out-of-distribution check, and test the goals."""
    input:
        score=RECOMMEND.input("score"),
        predict=RECOMMEND.input("predict"),
        prepare=RECOMMEND.input("prepare"),
        encode=RECOMMEND.input("encode"),
    output:
        folder=directory("{out}cache/recommend/{job}"),
        decision="{out}cache/recommend/{job}/decisions.parquet",
    log:
        "{out}logs/recommend/{job}.log",
    conda:
        pipeline.environment
    resources:
        mem_mb=RECOMMEND.memory_mb,
        runtime=RECOMMEND.minutes,
    params:
        command=RECOMMEND.command,
    shell:
        RUN_WITH_LOG


DEPLOY = Stage(pipeline, "deploy")


rule deploy:
    """Save the chosen policy and model in the cache, and check that they reload correctly."""
    input:
        recommend=DEPLOY.input("recommend"),
        prepare=DEPLOY.input("prepare"),
        encode=DEPLOY.input("encode"),
        predict=DEPLOY.input("predict"),
        train=DEPLOY.input("train"),
    output:
        folder=directory("{out}cache/deploy/{job}"),
        record="{out}cache/deploy/{job}/record.json",
    log:
        "{out}logs/deploy/{job}.log",
    conda:
        pipeline.environment
    resources:
        mem_mb=DEPLOY.memory_mb,
        runtime=DEPLOY.minutes,
    params:
        command=DEPLOY.command,
    shell:
        RUN_WITH_LOG


INSTALL = Stage(pipeline, "install")


rule install:
    """Copy the saved policy and model from the cache to model/ in the results folder.

    That folder is not declared as an output, or Snakemake would delete the old model first.
    """
    input:
        deploy=INSTALL.input("deploy"),
        encode=INSTALL.input("encode"),
        started=pipeline.start_marker,
        missing=INSTALL.rerun_if_model_missing,
    output:
        directory("{out}cache/install/{job}"),
    log:
        "{out}logs/install/{job}.log",
    localrule: True
    conda:
        pipeline.environment
    params:
        command=INSTALL.command,
    shell:
        RUN_WITH_LOG
