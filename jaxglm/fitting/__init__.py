"""The stages of a fit, and its result."""
