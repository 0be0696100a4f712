"""`ds.snapshot`: the first epoch of a dataset, written once and read natively."""
