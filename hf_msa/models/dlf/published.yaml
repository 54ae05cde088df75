published_by: the authors' result files
published:
  mosi: {mae: .731, corr: .781, acc7: .4708, acc2_non0: .8506, f1_non0: .8504}
  mosei: {mae: .536, corr: .764, acc7: .5390, acc2_non0: .8542, f1_non0: .8527}
