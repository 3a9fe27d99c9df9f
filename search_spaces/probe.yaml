# The probe chooses its own penalty, so what is left to search is its features. The form is explained in hetero.yaml.
model.use: [both, first, second]
layers: [3, all, 1]
chunks.seconds: [5, 2.5, 10]
