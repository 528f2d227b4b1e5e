"""A module per rule. Each has `run(task)`, reads files, writes files, and knows no Snakemake."""
