"""An `output_dir`. `RunFolder` opens one, and has a piece for each of its jobs.

| Piece | Job |
|---|---|
| `layout` | Names its files, and keeps outputs off the job's inputs |
| `identity` | Checks that a command goes on with the run that the folder holds |
| `saver` | Saves the manifest and checkpoints, under a claim |
| `retention` | Tidies old checkpoints away |
| `journal` | Logs summaries, evaluations and results |
"""

from pert_lib.checkpoints.description import Description
from pert_lib.training.run_folder.folder import RunFolder
from pert_lib.training.run_folder.results import HISTORY_FILE, read_history, report

__all__ = ["HISTORY_FILE", "Description", "RunFolder", "read_history", "report"]
