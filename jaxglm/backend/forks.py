"""JAX's threads do not survive a fork, so a forked process would wait for them for ever."""

import os

from jax._src.xla_bridge import backends_are_initialized  # it has no public name

_jax_ran_before_fork = False


def refuse_if_forked() -> None:
    """Raise if this process was forked from one in which JAX had run."""
    if _jax_ran_before_fork:
        raise RuntimeError(
            "this process was forked after JAX had run, and JAX would hang in it. Start workers "
            'with the spawn method: multiprocessing.get_context("spawn")'
        )


def _note_fork() -> None:
    global _jax_ran_before_fork
    _jax_ran_before_fork = backends_are_initialized()


if hasattr(os, "register_at_fork"):  # Windows cannot fork
    os.register_at_fork(after_in_child=_note_fork)
