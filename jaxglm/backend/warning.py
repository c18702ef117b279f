"""Warnings that point at the user's own line."""

import os
import sys
import warnings
from pathlib import Path


def warn_caller(message: str, category: type[Warning] = UserWarning) -> None:
    """Warn, at the first caller outside the package."""
    package, frame, level = str(Path(__file__).parents[1]) + os.sep, sys._getframe(), 1
    while frame.f_back and frame.f_code.co_filename.startswith(package):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, category, stacklevel=level)
