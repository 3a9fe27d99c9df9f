# For a PyTorch Geometric module of your own. The form is explained in hetero.yaml.
model.audio_span: {low: 0, high: 8}
model.audio_dilation: {low: 1, high: 4}
model.video_span: {low: 0, high: 6}
model.video_dilation: {low: 1, high: 4}
model.cross_span: {low: 0, high: 4}
model.cross_dilation: {low: 1, high: 3}

training.learning_rate: {low: 0.0003, high: 0.01, log: true}
training.weight_decay: {low: 0.001, high: 1.0, log: true}
