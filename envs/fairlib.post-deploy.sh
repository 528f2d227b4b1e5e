#!/usr/bin/env bash
# Its declared dependencies do not install on Python 3.11.
python -m pip install --no-deps fairlib==0.1.0
