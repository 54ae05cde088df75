published_by: Li et al.
published:
  mosi: {mae: .9768}
  mosei: {mae: .6669}
