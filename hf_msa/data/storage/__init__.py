"""On-disk format of prepared datasets."""
