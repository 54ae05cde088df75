published_by: MMSA
published:
  mosi: {mae: .949, corr: .669, acc7: .3539, acc2_non0: .7848, f1_non0: .7851}
  mosei: {mae: .601, corr: .683, acc7: .5001, acc2_non0: .8079, f1_non0: .8067}
  sims: {mae: .591, corr: .055, acc5: .2123, acc3: .5427, acc2: .6937, f1: .5682}
