"""Solvers. They see a problem's sums, and know no model and no rows."""
