# auricle evaluate hetero_table1 --data FOLDER
# FOLDER holds balanced_train_segments.csv, eval_segments.csv and the clips, named by YouTube id.
title: Acoustic event classification on AudioSet (Shirian et al. 2022, Table 1)
preset: paper
data: {recipe: audioset}
protocol: split
seeds: 10
columns:
  - {name: mAP, metric: map}
  - {name: ROC-AUC, metric: roc_auc}
  - {name: Params, metric: parameters}
variants:
  - {name: Ours audio only, set: {model: hetero, model.modalities: audio}}
  - {name: Ours video only, set: {model: hetero, model.modalities: video}}
  - {name: Ours both, set: {model: hetero}}
  - {name: ResNet-1D audio only, set: {model: resnet1d, model.modalities: audio}}
  - {name: ResNet-1D both, set: {model: resnet1d}}
  - {name: LSTM audio only, set: {model: lstm, model.modalities: audio}}
  # Another published network is one more row like this: a linear layer on a frozen hub encoder.
  - name: AST
    set:
      model: panns
      chunks.seconds: 10
      inputs.audio: {encoder: MIT/ast-finetuned-audioset-10-10-0.4593, layers: 1}
      training: {learning_rate: 0.001, epochs: 30, batch_size: 32}
