published_by: MMSA
published:
  mosi: {mae: .777, corr: .778, acc7: .4137, acc2_non0: .8354, f1_non0: .8358}
  mosei: {mae: .558, corr: .752, acc7: .5205, acc2_non0: .8467, f1_non0: .8466}
