"""A sweep over rows and columns, to show any cliff. The peers are scikit-learn's two solvers."""

from .dense import compare
from .problems import regression

SHAPES = [(10**power, 10) for power in range(2, 8)] + [(100_000, p) for p in (2, 100, 1000)]


def main() -> None:
    for n, p in SHAPES:
        X, y = regression("logistic", n, p, seed=n + p)
        compare("logistic", X, y, only=("sklearn newton-cholesky", "sklearn lbfgs"))


if __name__ == "__main__":
    main()
