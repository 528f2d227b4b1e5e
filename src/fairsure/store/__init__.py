"""This package writes and reads fairsure's own files, so that no crash or upgrade loses a result.

Start with `files.py`, which writes JSON and parquet files with a format version. The other modules:

- `scratch.py` makes a file appear whole or not at all.
- `locks.py` keeps two processes from doing the same work.
- `ownership.py` decides which files in an output folder fairsure may replace.
- `origin.py` holds the defaults that a study began with.
- `feature_cache.py` shares encoded texts between studies.
- `migrations/` opens what earlier releases stored.
"""
