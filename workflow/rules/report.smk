# Rules that write the files that users open: metrics, tables, figures and the report.
#
# These files have fixed names. So each rule waits for the start marker, which shows that the files
# of earlier settings have been deleted.
#
# A `Stage` looks up each job's inputs and command in the plan that fairsure made from the config.
# `{out}` is the results folder, and `{job}` is the name of a table or figure.

PUBLISH = Stage(pipeline, "publish")


rule publish:
    """Write the files of metrics, with one row for each value, the decision and the provenance."""
    input:
        results=PUBLISH.input("results"),
        started=pipeline.start_marker,
    output:
        [f"{{out}}{name}" for name in PUBLISHED],
    log:
        "{out}logs/publish/publish.log",
    localrule: True
    conda:
        pipeline.environment
    params:
        command=PUBLISH.command,
    shell:
        RUN_WITH_LOG


TABLES = Stage(pipeline, "tables")
TABLE = Stage(pipeline, "table")


rule tables:
    """Write all of a study's tables in one job, each as CSV, Markdown and LaTeX."""
    input:
        results=TABLES.input("results"),
        started=pipeline.start_marker,
    output:
        [
            report(f"{{out}}{name}", category="Tables")
            for name in pipeline.table_files
            if name.endswith(".csv")
        ],
        [f"{{out}}{name}" for name in pipeline.table_files if not name.endswith(".csv")],
        # A rule with no output has no wildcard, so an unused one gets a path that nothing asks for.
        [] if pipeline.table_files else "{out}tables/none",
    log:
        "{out}logs/tables/all.log",
    wildcard_constraints:
        out=pipeline.all_tables_out_pattern,
    localrule: True
    conda:
        pipeline.environment
    params:
        command=TABLES.command,
    shell:
        RUN_WITH_LOG


rule table:
    """Write one table of the research paper that fairsure reproduces, in three formats.

    Its inputs are only the results that it shows, so it can be made without training every model.
    """
    input:
        results=TABLE.input("results"),
        started=pipeline.start_marker,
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
        "{out}logs/table/{job}.log",
    wildcard_constraints:
        out=pipeline.single_table_out_pattern,
    localrule: True
    conda:
        pipeline.environment
    params:
        command=TABLE.command,
        caption=TABLE.caption,
    shell:
        RUN_WITH_LOG


FIGURES = Stage(pipeline, "figures")


rule figures:
    """Draw one figure as PDF and PNG, and write its caption."""
    input:
        results=FIGURES.input("results"),
        started=pipeline.start_marker,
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
        pipeline.environment
    params:
        command=FIGURES.command,
        caption=FIGURES.caption,
    shell:
        RUN_WITH_LOG


REPORT = Stage(pipeline, "report")


rule report:
    """Write the HTML report with all the tables and figures, and its summary as text."""
    input:
        results=REPORT.input("results"),
        figures=REPORT.input("figures"),
        started=pipeline.start_marker,
    output:
        [f"{{out}}{name}" for name in PAGE],
    log:
        "{out}logs/report/report.log",
    priority: 1
    localrule: True
    conda:
        pipeline.environment
    params:
        command=REPORT.command,
    shell:
        RUN_WITH_LOG
