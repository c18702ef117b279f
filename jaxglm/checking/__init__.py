"""Check a derivation: numerically with `check`, symbolically with `derive`."""
