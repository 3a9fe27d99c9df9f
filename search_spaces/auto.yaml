# What `--model auto` searches after its probes. The form is explained in hetero.yaml.
# Each model first has a trial with its own settings. All start from the probe, on the default encoder.
model: [memory, hgrl, hetero]
training.weight_decay: {low: 0.001, high: 1.0, log: true}

memory:
  model.slots: {low: 2, high: 64, log: true}
  model.width: [32, 64, 128]
  training.learning_rate: {low: 0.0003, high: 0.01, log: true}
hgrl:
  model.layers: {low: 1, high: 4}
  model.dropout: {low: 0.0, high: 0.5, step: 0.1}
  training.learning_rate: {low: 0.0002, high: 0.01, log: true}
hetero:
  model.audio_span: {low: 0, high: 8}
  model.audio_dilation: {low: 1, high: 4}
  model.width: [64, 128]
  model.layers: {low: 1, high: 3}
  training.learning_rate: {low: 0.0003, high: 0.01, log: true}
