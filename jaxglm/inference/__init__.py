"""Covariances, intervals, tests and residuals."""
