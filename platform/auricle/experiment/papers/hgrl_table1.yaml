# auricle evaluate hgrl_table1 --data FOLDER
# FOLDER holds DeLTA's collapsed-majority workbook and its MP3 files.
title: Ablation of the fAR graph on DeLTA (Hou et al. 2023, Table 1)
preset: paper
data: {recipe: delta}
protocol: split
seeds: 3
model: {name: hgrl, variant: fAR}
inputs: {audio: {weights: random}}
columns:
  - {name: Acc., metric: accuracy}
  - {name: F-score, metric: f1}
  - {name: AUC, metric: roc_auc}
  - {name: MSE, metric: mse}
  - {name: MAE, metric: mae}
  - {name: All-absent acc., metric: all_absent_accuracy}
variants:
  - {name: fAE, set: {model.targets: events}}
  - {name: AR, set: {model.targets: rating}}
  - {name: fAE + AR}
