published_by: MMSA
published:
  mosi: {mae: .927, corr: .670, acc7: .3583, acc2_non0: .7887, f1_non0: .7890}
  mosei: {mae: .573, corr: .718, acc7: .5134, acc2_non0: .8286, f1_non0: .8285}
  sims: {mae: .435, corr: .582, acc5: .3947, acc3: .6573, acc2: .7790, f1: .7788}
