"""Resolution of a dataset argument to local files and a reader."""
