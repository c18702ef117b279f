"""Regression models on JAX, each one only its negative log-likelihood."""

from .models.model import Model
from .status import FitWarning, Status

__all__ = ["FitWarning", "Model", "Status"]
