"""Stand-ins for abandoned bindings."""

from . import cupyx

__all__ = ["cupyx"]
