# A short run of the pretrained preset's aware, since the event benchmark trains it twice.
scoring: {validation_queries: 10, test_queries: 130}
aware:
  from_backbone: false
  history: 12
  training: {samples: 90, spacing: 4, learning_rate: 1.0e-3, checkpoints: 1, validation_samples: 5}
