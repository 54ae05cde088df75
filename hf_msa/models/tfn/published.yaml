published_by: MMSA
published:
  mosi: {mae: .947, corr: .673, acc7: .3446, acc2_non0: .7908, f1_non0: .7911}
  mosei: {mae: .573, corr: .714, acc7: .5160, acc2_non0: .8189, f1_non0: .8174}
  sims: {mae: .432, corr: .591, acc5: .3930, acc3: .6512, acc2: .7838, f1: .7862}
