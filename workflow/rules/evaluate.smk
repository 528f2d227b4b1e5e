rule evaluate:
    """One run's metrics and curves."""
    input:
        study.inputs("evaluate"),
    output:
        directory("{out}cache/evaluate/{job}"),
    log:
        "{out}logs/evaluate/{job}.log",
    priority: 3
    conda:
        own_environment
    resources:
        mem_mb=study.memory("evaluate"),
        runtime=study.minutes("evaluate"),
    params:
        plan=study.frozen,
        job=study.id("evaluate"),
    shell:
        RUN


rule collect:
    """Every run's results together, with intervals."""
    input:
        study.inputs("collect"),
    output:
        directory("{out}cache/collect/{job}"),
    log:
        "{out}logs/collect/{job}.log",
    conda:
        own_environment
    resources:
        mem_mb=study.memory("collect"),
        runtime=study.minutes("collect"),
    params:
        plan=study.frozen,
        job=study.id("collect"),
    shell:
        RUN
