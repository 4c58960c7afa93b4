"""Reads and writes rows, for corpora and tasks alike.

A caller says which `columns.Columns` it needs. `reader.Table` gives the rows, and a `report.Report`
of how the file was understood. `writer` gives the rows back in their format, with results added.
"""
