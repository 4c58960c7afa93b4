"""The names that release 0.1 had for `pert_lib.settings`."""

from pert_lib import settings
from pert_lib.settings import CORPUS_FORMATS, GRANULARITIES, OBJECTIVES, SEGMENTERS  # noqa: F401

ModelFlags = settings.ModelSettings
DeviceFlags = settings.DeviceSettings
TrainingFlags = settings.TrainingSettings
PretrainingFlags = settings.PretrainingSettings
FinetuningFlags = settings.FinetuningSettings
