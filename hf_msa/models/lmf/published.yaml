published_by: MMSA
published:
  mosi: {mae: .950, corr: .651, acc7: .3382, acc2_non0: .7918, f1_non0: .7915}
  mosei: {mae: .576, corr: .717, acc7: .5159, acc2_non0: .8348, f1_non0: .8336}
  sims: {mae: .441, corr: .576, acc5: .4053, acc3: .6468, acc2: .7777, f1: .7788}
