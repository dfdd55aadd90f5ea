# A smoke test: every method runs, and the generators barely learn.
ranker:
  samples: 4000
  members: 1
backbone:
  training: &few_steps
    samples: 2000
    epochs: 1
    batch_size: 32
    warmup_steps: 5
    checkpoints: 2
    validation_samples: 200
sid:
  training: *few_steps
aware:
  training: *few_steps
comapoi:
  training:
    <<: *few_steps
    samples: 1200
