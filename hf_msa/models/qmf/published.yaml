# Li et al., Information Fusion 2021. Each value is the best test score of 50 hyperparameter search trials.
published:
  mosi: {mae: .9146, corr: .6959, acc7: .3353, acc2_has0: .7974, f1_has0: .7962}
  mosei: {mae: .6399, corr: .6575, acc7: .4788, acc2_has0: .8069, f1_has0: .7977}
variants:
  real-valued:
    flags: {real_valued: true, state_size: 20, num_eigenstates: 40, phase_pretraining_epochs: 0}
    published_mae: {mosei: .7641}
  random-phases: {flags: {phase_init: random, phase_pretraining_epochs: 0}, published_mae: {mosei: .7583}}
  global-mixture: {flags: {global_mixture: true}, published_mae: {mosei: .7671}}
  average-pooling: {flags: {average_pooling: true}, published_mae: {mosei: .7102}}
