"""What each job can be told, as frozen dataclasses. No framework is imported here.

A script offers each field as a flag, and the API as a keyword. A task's own settings are in its
package, under `tasks/`.
"""
