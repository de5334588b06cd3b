"""Logs as tables: CSV, TSV, Parquet and DataFrames."""
