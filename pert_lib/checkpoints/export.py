"""Where release 0.1 had `pert_lib.jobs.export`."""

from pert_lib.jobs.export import Exporter

__all__ = ["Exporter"]
