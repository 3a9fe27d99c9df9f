# auricle evaluate hgrl_table3 --data FOLDER (laid out as for hgrl_table1)
title: Models compared on DeLTA (Hou et al. 2023, Table 3)
preset: paper
data: {recipe: delta}
protocol: split
seeds: 3
columns:
  - {name: F-score, metric: f1}
  - {name: Acc., metric: accuracy}
  - {name: MSE, metric: mse}
  - {name: MAE, metric: mae}
  - {name: R2, metric: r2}
  - {name: All-absent acc., metric: all_absent_accuracy}
variants:
  - {name: DNN, set: {model: dnn}}
  - {name: CNN, set: {model: cnn}}
  - {name: CNN-Transformer, set: {model: cnn_transformer}}
  - {name: PANNs (Fixed), set: {model: panns}}
  - {name: PANNs (Fine-tuning), set: {model: panns, inputs.audio.finetune: true}}
  - {name: HGRL-fAR, set: {model: hgrl, model.variant: fAR}}
  - {name: HGRL-fcAR-UL, set: {model: hgrl, model.variant: fcAR-UL}}
  - {name: HGRL-fcAR-SL, set: {model: hgrl, model.variant: fcAR-SL}}
