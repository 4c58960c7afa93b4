"""An `output_dir`. `folder.RunFolder` opens one, and has a piece for each of its jobs.

| Piece | Job |
|---|---|
| `paths` | Names its files, and keeps outputs off the job's inputs |
| `identity` | Checks that a command goes on with the run that the folder holds |
| `saver` | Saves the manifest and checkpoints, under a lock |
| `retention` | Tidies old checkpoints away |
| `journal` | Logs summaries, evaluations and results |
"""
