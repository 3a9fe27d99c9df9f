# The form is explained in hetero.yaml. The first trial has the paper's graph.
model.variant: {choices: [fAR, fcAR-UL, fcAR-SL], first: fcAR-SL}
model.edges: {choices: [complete, hierarchy], first: complete}
model.layers: {low: 1, high: 4, first: 3}

# Beside the fine classes' weight of 1.
model.coarse_weight: {low: 0.1, high: 3.0, log: true, first: 1.0}
model.rating_weight: {low: 0.03, high: 3.0, log: true, first: 1.0}

training.learning_rate: {low: 0.0002, high: 0.01, log: true, first: 0.001}
