"""Runners that spread chunks over workers and shuffle the records, locally or on Apache Beam."""
