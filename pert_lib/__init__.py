"""What the PERT scripts share. `pert_lib.api` is the place to start from Python."""

__version__ = "0.3.0"
