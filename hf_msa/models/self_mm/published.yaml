published_by: MMSA
published:
  mosi: {mae: .708, corr: .796, acc7: .4667, acc2_non0: .8546, f1_non0: .8543}
  mosei: {mae: .531, corr: .765, acc7: .5387, acc2_non0: .8515, f1_non0: .8490}
  sims: {mae: .425, corr: .595, acc5: .4153, acc3: .6547, acc2: .8004, f1: .8044}
