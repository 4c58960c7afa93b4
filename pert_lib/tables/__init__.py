"""Reads and writes tabular data, for both pre-training corpora and fine-tuning tasks.

A caller describes the columns that it needs with `columns.Columns`. Each has a role, such as "text"
or "label". `reader.Table` yields the rows, and a `report.Report` of how the file was parsed.
`writer` writes the rows back in their original format, with predictions added.
"""
