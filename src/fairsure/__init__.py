"""Does making a classifier fair make it less reliable?"""

__version__ = "0.1.0"
