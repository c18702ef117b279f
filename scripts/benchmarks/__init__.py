"""The groups that scripts/benchmark.py runs."""
