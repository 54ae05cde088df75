published_by: Li et al.
published:
  mosi: {mae: .9576}
  mosei: {mae: .6310}
