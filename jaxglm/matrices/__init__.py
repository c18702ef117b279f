"""The design matrix X, dense or sparse, and sums over blocks of its rows."""
