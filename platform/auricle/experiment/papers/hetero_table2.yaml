# auricle evaluate hetero_table2 --data FOLDER (laid out as for hetero_table1)
title: Ablations on AudioSet (Shirian et al. 2022, Table 2)
preset: paper
model: hetero
data: {recipe: audioset}
protocol: split
seeds: 10
columns:
  - {name: mAP, metric: map}
variants:
  - {name: Audio, set: {model: {modalities: audio, pooling: mean}}}
  - {name: Audio + learned p, set: {model: {modalities: audio}}}
  - {name: Video, set: {model: {modalities: video, pooling: mean}}}
  - {name: Video + learned p, set: {model: {modalities: video}}}
  - {name: Audio + video, set: {model: {attention: false, pooling: mean}}}
  - {name: Audio + video + attention, set: {model: {pooling: mean}}}
  - {name: Audio + video + attention + learned p}
