from fairsure.cli import main

main()
