"""What follows a fit: residuals, intervals, tests, effects and simulation."""
