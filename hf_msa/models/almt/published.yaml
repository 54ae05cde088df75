# The authors' repository has no scores. These are the paper's as its issue 10 quotes them, selected on the test split.
published_by: quoted from the paper
published:
  mosi: {mae: .683, corr: .805, acc7: .4942, acc2_non0: .8643, f1_non0: .8647}
