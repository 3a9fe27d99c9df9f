# Priyasad et al. 2022, section 3.
chunks: {seconds: 5, overlap: 0.25, short: drop}
inputs:
  first: {encoder: soundnet, statistics: [mean, maximum]}
  second: {encoder: vgg16, statistics: [mean]}
model: {width: 512, residual: false, shortcut: false}
training:
  from_probe: false
  learning_rate: 0.001
  schedule: constant
  weight_decay: 0
  label_smoothing: 0
  class_weight: none
protocol:
  # This uses the test subject's label, and every result says so.
  validation_subject: same_class
