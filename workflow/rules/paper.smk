# Targets that reproduce the research paper that fairsure is based on.
#
# They run nothing themselves. `pipeline.target_inputs` lists the files to make, for the paper's
# study or for the user's. `NAMES` holds the names of the paper's outputs, such as table_1 and
# figure_1.


rule paper:
    """Make the paper's 26 tables and 8 figures, a comparison with its numbers, and the report."""
    input:
        pipeline.target_inputs("all", paper=True),


# Each table and figure is a target, and so is "reproduction", which sets our numbers beside the
# published ones.
for target_name in [*NAMES, "reproduction"]:

    rule:
        name:
            target_name
        input:
            pipeline.target_inputs(target_name, paper=True),


rule findings:
    """Test the paper's six findings on the default study, or on the one in --configfile."""
    input:
        pipeline.target_inputs("findings"),
