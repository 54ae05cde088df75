"""Formatting of results as tables, plots, HTML and terminal output."""
