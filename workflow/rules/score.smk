rule score:
    """A column per uncertainty score, from the cache."""
    input:
        study.inputs("score"),
    output:
        directory("{out}cache/score/{job}"),
    log:
        "{out}logs/score/{job}.log",
    priority: 2
    conda:
        own_environment
    resources:
        mem_mb=study.memory("score"),
        runtime=study.minutes("score"),
    params:
        plan=study.frozen,
        job=study.id("score"),
    shell:
        RUN
