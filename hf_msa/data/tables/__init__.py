"""Parsers for CSV, TSV, JSON, Parquet and Excel clip tables."""
