# Each key is a model.* or training.* setting, with `low` and `high` (and `log` or `step`), or `choices`.
# `first` is the value in the first trial: here, the paper's.
# Edit this file, or pass another with --space. A setting fixed with --set is not searched.

# A node is linked to those 1, 2, ... span dilations away on both sides.
model.audio_span: {low: 0, high: 8, first: 6}
model.audio_dilation: {low: 1, high: 4, first: 3}
model.video_span: {low: 0, high: 6, first: 4}
model.video_dilation: {low: 1, high: 4, first: 4}
model.cross_span: {low: 0, high: 4, first: 3}
model.cross_dilation: {low: 1, high: 3, first: 1}

model.width: {choices: [64, 128, 256, 512], first: 512}
model.layers: {low: 1, high: 4, first: 4}
model.residual: {choices: [true, false], first: false}
# Below 1, and with some clips' pictures hidden, a small corpus is less easily memorised by its video.
model.video_gain: {choices: [0.03, 0.1, 0.3, 1.0], first: 1.0}
model.video_dropout: {choices: [0.0, 0.25, 0.5], first: 0.0}

training.focal_gamma: {low: 0.0, high: 3.0, step: 0.5, first: 2.0}
training.class_weight: {choices: [none, sqrt, balanced], first: none}
training.learning_rate: {low: 0.0003, high: 0.01, log: true, first: 0.005}
# The paper's warm-up outlasts a small corpus's whole training.
training.warmup_steps: {choices: [0, 20, 1000], first: 1000}
