"""Training: the backward pass and the optimiser, derived from a model and compiled like any other graph."""
