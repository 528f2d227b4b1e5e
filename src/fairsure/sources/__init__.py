"""Where a model's outputs come from. Each source is one file, behind `base.Source`."""
