"""What a model is given for each row. Each kind of input is one file, behind `base.Input`."""
