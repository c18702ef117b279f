"""The rows: taking input in, and summing over blocks of it."""
