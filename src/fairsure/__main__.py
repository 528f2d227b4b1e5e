"""Run the `fairsure` command, for `python -m fairsure`."""

from fairsure.cli import main

main()
