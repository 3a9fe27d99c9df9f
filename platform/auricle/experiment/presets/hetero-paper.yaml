# Shirian et al. 2022, section 3.
inputs:
  audio: {encoder: vggish, hop: 0.1}
  video: {encoder: s3d, origin: coclr, size: 128, hop: 0.25}
model:
  audio_span: 6
  audio_dilation: 3
  video_span: 4
  video_dilation: 4
  cross_span: 3
  cross_dilation: 1
  width: 512
  layers: 4
  residual: false
  video_gain: 1
  video_dropout: 0
training:
  from_probe: false
  learning_rate: 0.005
  schedule: constant
  warmup_steps: 1000
  decay_after_steps: 1500
  weight_decay: 0
  focal_gamma: 2
  class_weight: none
seeds: 10
