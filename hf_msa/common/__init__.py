"""Utilities that all packages use: errors, file access, logging, text and feature arrays."""
