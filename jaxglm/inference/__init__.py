"""What follows a fit: predictions, residuals, intervals, tests, effects and simulation."""
