rule recommend:
    """The method, seed, score and threshold to deploy."""
    input:
        study.inputs("recommend"),
    output:
        directory("{out}cache/recommend/{job}"),
    log:
        "{out}logs/recommend/{job}.log",
    conda:
        own_environment
    resources:
        mem_mb=study.memory("recommend"),
        runtime=study.minutes("recommend"),
    params:
        plan=study.frozen,
        job=study.id("recommend"),
    shell:
        RUN


rule deploy:
    """The chosen model as a self-contained folder."""
    input:
        study.inputs("deploy"),
    output:
        directory("{out}model"),
    log:
        "{out}logs/deploy/deploy.log",
    conda:
        own_environment
    resources:
        mem_mb=study.memory("deploy"),
        runtime=study.minutes("deploy"),
    params:
        plan=study.frozen,
        job=study.id("deploy"),
    shell:
        RUN


rule deploy_each:
    """The same, in a study of several setups."""
    input:
        study.inputs("deploy"),
    output:
        directory("{out}models/{job}"),
    log:
        "{out}logs/deploy_each/{job}.log",
    conda:
        own_environment
    resources:
        mem_mb=study.memory("deploy"),
        runtime=study.minutes("deploy"),
    params:
        plan=study.frozen,
        job=study.id("deploy"),
    shell:
        RUN
