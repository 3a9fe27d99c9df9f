# The form is explained in hetero.yaml. The first trial has the default settings.
model.slots: {low: 2, high: 64, log: true, first: 8}
model.heads: {choices: [1, 2, 4, 8], first: 4}
model.width: {choices: [32, 64, 128], first: 64}

training.learning_rate: {low: 0.0001, high: 0.01, log: true, first: 0.002}
training.weight_decay: {low: 0.001, high: 1.0, log: true, first: 0.01}
training.focal_gamma: {low: 0.0, high: 3.0, step: 0.5, first: 0.0}
training.label_smoothing: {low: 0.0, high: 0.2, step: 0.05, first: 0.1}
# Without balanced weights, leaving a subject out biases a model against that subject's class.
training.class_weight: {choices: [balanced, sqrt], first: balanced}
