published_by: Lei et al.
published:
  mosi: {mae: .731, corr: .789, acc2_non0: .8430, f1_non0: .8430}
  mosei: {mae: .539, corr: .753, acc2_non0: .8520, f1_non0: .8510}
