"""fairsure from Python: `fairsure.audit`, `fairsure.load` and `fairsure.SelectiveClassifier`."""
