published_by: MMSA
published:
  mosi: {mae: .880, corr: .702, acc7: .3691, acc2_non0: .8098, f1_non0: .8095}
  mosei: {mae: .559, corr: .733, acc7: .5284, acc2_non0: .8463, f1_non0: .8452}
  sims: {mae: .453, corr: .564, acc5: .3794, acc3: .6477, acc2: .7856, f1: .7966}
