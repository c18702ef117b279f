"""A sweep over rows and columns, to show any cliff. The peers are scikit-learn's two solvers."""

from .dense import compare
from .harness import duration, ratio, row, scaled
from .peers import SCIKIT_LEARN

SHAPES = [(10**power, 10) for power in range(2, 8)] + [(100_000, p) for p in (2, 100, 1000)]


def main() -> None:
    for n, p in dict.fromkeys((scaled(n), scaled(p, 100)) for n, p in SHAPES):
        ours, peers = compare("logistic", n, p, SCIKIT_LEARN)
        row(f"{n:,} × {p:,}", duration(ours), ratio(min(peers.values()), ours))


if __name__ == "__main__":
    main()
