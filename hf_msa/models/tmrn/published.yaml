# Lei et al., arXiv 2307.13205, tables 1 to 3. `needs` is the minimum number of modalities for an ablation.
published:
  mosi: {mae: .704, corr: .784, acc7: .4868, acc2_has0: .8367, f1_has0: .8345, acc2_non0: .8567, f1_non0: .8552}
  mosei: {mae: .535, corr: .762, acc7: .5365, acc2_has0: .8339, f1_has0: .8367, acc2_non0: .8619, f1_non0: .8608}
variants:
  without-audio: {needs: 3, flags: {modalities: [text, vision]}, published_mae: {mosi: .8114}}
  without-vision: {needs: 3, flags: {modalities: [text, audio]}, published_mae: {mosi: .8452}}
  audio-centred: {needs: 3, flags: {centre: audio}, published_mae: {mosi: .7508}}
  vision-centred: {needs: 3, flags: {centre: vision}, published_mae: {mosi: .7956}}
  without-tcca: {needs: 2, flags: {cross_attention: false}, published_mae: {mosi: .7498}}
  without-tgsa: {needs: 2, flags: {gated_attention: false}, published_mae: {mosi: .7467}}
  one-layer: {flags: {num_layers: 1}}
  five-layers: {flags: {num_layers: 5}}
