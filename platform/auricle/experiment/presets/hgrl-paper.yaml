# Hou et al. 2023, sections 2 and 3.1.
inputs:
  audio: {encoder: cnn14, front_end: hgrl, finetune: true, statistics: [mean, maximum]}
model:
  embedding: 2048
  # The loss takes the rating in standard units, and its variance on DeLTA is about 1.94.
  rating_weight: 1.94
training:
  from_probe: false
  learning_rate: 0.001
  encoder_rate: 1
  schedule: constant
  weight_decay: 0
  batch_size: 64
  epochs: 100
  class_weight: none
