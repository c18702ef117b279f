"""Small fits to dense NumPy data."""

from .dense import compare
from .harness import report, scaled


def main() -> None:
    for n, p, goal in ((scaled(20_000), 20, 3), (500, 5, 2)):
        report(f"logistic, {n:,} × {p}", *compare("logistic", n, p), goal)


if __name__ == "__main__":
    main()
