PUBLISH = Stage(study, "publish")


rule publish:
    """The long tables and the provenance."""
    input:
        results=PUBLISH.input("results"),
        started=study.started,
    output:
        [f"{{out}}{name}" for name in PUBLISHED],
    log:
        "{out}logs/publish/publish.log",
    localrule: True
    conda:
        own_environment
    params:
        command=PUBLISH.command,
    shell:
        RUN


TABLES = Stage(study, "tables")


rule tables:
    """One table in three formats."""
    input:
        results=TABLES.input("results"),
        started=study.started,
    output:
        report(
            "{out}tables/{job}.csv",
            caption="../report/caption.rst",
            category="Tables",
            labels={"name": "{job}"},
        ),
        "{out}tables/{job}.md",
        "{out}tables/{job}.tex",
    log:
        "{out}logs/tables/{job}.log",
    localrule: True
    conda:
        own_environment
    params:
        command=TABLES.command,
        caption=TABLES.caption,
    shell:
        RUN


FIGURES = Stage(study, "figures")


rule figures:
    """One figure in two formats, and its caption."""
    input:
        results=FIGURES.input("results"),
        started=study.started,
    output:
        "{out}figures/{job}.pdf",
        "{out}figures/{job}.txt",
        report(
            "{out}figures/{job}.png",
            caption="../report/caption.rst",
            category="Figures",
            labels={"name": "{job}"},
        ),
    log:
        "{out}logs/figures/{job}.log",
    priority: 2  # the report waits for these, and can then run beside the tables
    localrule: True
    conda:
        own_environment
    params:
        command=FIGURES.command,
        caption=FIGURES.caption,
    shell:
        RUN


REPORT = Stage(study, "report")


rule report:
    """The page that holds it all, and its summary as text."""
    input:
        results=REPORT.input("results"),
        figures=REPORT.input("figures"),
        started=study.started,
    output:
        [f"{{out}}{name}" for name in PAGE],
    log:
        "{out}logs/report/report.log",
    priority: 1
    localrule: True
    conda:
        own_environment
    params:
        command=REPORT.command,
    shell:
        RUN
