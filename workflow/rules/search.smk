SELECT = Stage(study, "select")


rule select:
    """The winner of one step of the search."""
    input:
        points=SELECT.input("points"),
    output:
        directory("{out}cache/select/{job}"),
    log:
        "{out}logs/select/{job}.log",
    localrule: True
    conda:
        own_environment
    params:
        command=SELECT.command,
    shell:
        RUN


SWEEP = Stage(study, "sweep")


rule sweep:
    """The test results of every grid point."""
    input:
        points=SWEEP.input("points"),
    output:
        directory("{out}cache/sweep/{job}"),
    log:
        "{out}logs/sweep/{job}.log",
    localrule: True
    conda:
        own_environment
    params:
        command=SWEEP.command,
    shell:
        RUN
