"""Import an optional dependency, or say how to get it."""

from importlib import import_module
from types import ModuleType


def require(module: str, extra: str) -> ModuleType:
    """Import `module`, which jaxglm's extra of the name `extra` installs."""
    try:
        return import_module(module)
    except ImportError as error:
        raise ImportError(
            f"this feature needs {module.partition('.')[0]}, which comes with jaxglm's "
            f'"{extra}" extra: run pip install ".[{extra}]" in the jaxglm checkout',
            name=module,
        ) from error
