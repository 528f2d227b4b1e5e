rule publish:
    """The long tables and the provenance."""
    input:
        study.inputs("publish"),
    output:
        [f"{{out}}{name}" for name in PUBLISHED],
    log:
        "{out}logs/publish/publish.log",
    localrule: True
    conda:
        own_environment
    params:
        plan=study.frozen,
        job=study.id("publish"),
    shell:
        RUN


rule tables:
    """One table in three formats."""
    input:
        study.inputs("tables"),
    output:
        multiext("{out}tables/{job}", ".csv", ".md", ".tex"),
    log:
        "{out}logs/tables/{job}.log",
    localrule: True
    conda:
        own_environment
    params:
        plan=study.frozen,
        job=study.id("tables"),
    shell:
        RUN


rule figures:
    """One figure in two formats."""
    input:
        study.inputs("figures"),
    output:
        multiext("{out}figures/{job}", ".pdf", ".png"),
    log:
        "{out}logs/figures/{job}.log",
    localrule: True
    conda:
        own_environment
    params:
        plan=study.frozen,
        job=study.id("figures"),
    shell:
        RUN


rule report:
    """The page that holds it all."""
    input:
        study.inputs("report"),
    output:
        "{out}report.html",
    log:
        "{out}logs/report/report.log",
    localrule: True
    conda:
        own_environment
    params:
        plan=study.frozen,
        job=study.id("report"),
    shell:
        RUN
