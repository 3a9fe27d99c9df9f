# For a network with no space of its own, such as a plug-in. The form is explained in hetero.yaml.
training.learning_rate: {low: 0.0001, high: 0.01, log: true, first: 0.001}
training.weight_decay: {low: 0.001, high: 1.0, log: true, first: 0.01}
training.focal_gamma: {low: 0.0, high: 3.0, step: 0.5, first: 0.0}
training.label_smoothing: {low: 0.0, high: 0.2, step: 0.05, first: 0.0}
