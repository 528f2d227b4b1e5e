rule select:
    """The winner of one step of the search."""
    input:
        study.inputs("select"),
    output:
        directory("{out}cache/select/{job}"),
    log:
        "{out}logs/select/{job}.log",
    localrule: True
    conda:
        own_environment
    params:
        plan=study.frozen,
        job=study.id("select"),
    shell:
        RUN


rule sweep:
    """The test results of every grid point."""
    input:
        study.inputs("sweep"),
    output:
        directory("{out}cache/sweep/{job}"),
    log:
        "{out}logs/sweep/{job}.log",
    localrule: True
    conda:
        own_environment
    params:
        plan=study.frozen,
        job=study.id("sweep"),
    shell:
        RUN
