"""Where release 0.1 had `pert_lib.jobs.extraction`."""

from pert_lib.jobs.extraction import json_lines

__all__ = ["json_lines"]
