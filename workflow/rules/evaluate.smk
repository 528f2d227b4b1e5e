EVALUATE = Stage(study, "evaluate")


rule evaluate:
    """One run's metrics and curves."""
    input:
        score=EVALUATE.input("score"),
        ood=EVALUATE.input("ood"),
    output:
        directory("{out}cache/evaluate/{job}"),
    log:
        "{out}logs/evaluate/{job}.log",
    priority: 3
    conda:
        own_environment
    resources:
        mem_mb=EVALUATE.memory,
        runtime=EVALUATE.minutes,
    params:
        command=EVALUATE.command,
    shell:
        RUN


COLLECT = Stage(study, "collect")


rule collect:
    """Every run's results together, with intervals."""
    input:
        results=COLLECT.input("results"),
    output:
        directory("{out}cache/collect/{job}"),
    log:
        "{out}logs/collect/{job}.log",
    conda:
        own_environment
    resources:
        mem_mb=COLLECT.memory,
        runtime=COLLECT.minutes,
    params:
        command=COLLECT.command,
    shell:
        RUN
