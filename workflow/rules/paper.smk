rule paper:
    """All 26 tables and 8 figures, the comparison with the published figures, and the report."""
    input:
        study.target("all", paper=True),


for output in [*NAMES, "reproduction"]:

    rule:
        name:
            output
        input:
            study.target(output, paper=True),


rule findings:
    """The paper's six findings, tested on the default study or the one in --configfile."""
    input:
        study.target("findings"),
