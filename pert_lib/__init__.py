"""What the PERT scripts share. `pert_lib.api` is the place to start from Python."""

from pert_lib.messages import UserError

__all__ = ["UserError", "__version__"]
__version__ = "0.2.0"
