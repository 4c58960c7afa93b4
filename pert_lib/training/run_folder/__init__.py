"""Manages a run's `output_dir`. `folder.RunFolder` opens one, and delegates to these modules.

| Module | Job |
|---|---|
| `paths` | Names the folder's files, and keeps outputs from overwriting the job's inputs |
| `identity` | Checks that a command resumes the same run that the folder holds |
| `saver` | Saves the manifest and checkpoints, under a lock |
| `retention` | Deletes old checkpoints |
| `journal` | Logs summaries, evaluations and results |
"""
