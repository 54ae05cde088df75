"""Readers that parse each supported dataset layout into a `ParsedSource`."""
