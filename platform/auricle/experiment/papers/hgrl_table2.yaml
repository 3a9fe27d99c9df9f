# auricle evaluate hgrl_table2 --data FOLDER (laid out as for hgrl_table1)
title: HGRL without and with PANNs' weights on DeLTA (Hou et al. 2023, Table 2)
preset: paper
data: {recipe: delta}
protocol: split
seeds: 3
model: hgrl
columns:
  - {name: 24 fAE acc., metric: accuracy}
  - {name: 7 cAE acc., metric: coarse_accuracy}
  - {name: MSE, metric: mse}
  - {name: MAE, metric: mae}
  - {name: R2, metric: r2}
  - {name: All-absent acc., metric: all_absent_accuracy}
variants:
  - {name: Without ConvW fAR, set: {model.variant: fAR, inputs.audio.weights: random}}
  - {name: Without ConvW fcAR-UL, set: {model.variant: fcAR-UL, inputs.audio.weights: random}}
  - {name: Without ConvW fcAR-SL, set: {model.variant: fcAR-SL, inputs.audio.weights: random}}
  - {name: With ConvW fAR, set: {model.variant: fAR}}
  - {name: With ConvW fcAR-UL, set: {model.variant: fcAR-UL}}
  - {name: With ConvW fcAR-SL, set: {model.variant: fcAR-SL}}
