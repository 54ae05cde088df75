"""Backends that execute runs on several workers. An adapter for a cluster scheduler, such as Ray, belongs here."""
