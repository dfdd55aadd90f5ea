# A twin of `paper` that runs on one core. It changes the models and the budgets, and takes the rest from paper.yaml.
embedder: sentence-transformers/all-MiniLM-L6-v2
hardware:
  device: auto
  bf16: false
  gradient_checkpointing: false
scoring:
  validation_queries: 500
backbone:
  alignment: 0.005
  training: &training
    epochs: 3
    batch_size: 2
    learning_rate: 4.0e-4
    token_rate_factor: 1
    warmup_steps: 10
    checkpoints: 4
    validation_samples: 200
sid: &model
  model: HuggingFaceTB/SmolLM2-135M
  layers: 2
  rewire: true
  history: 64
  max_tokens: 2048
  training:
    <<: *training
    epochs: 2
    learning_rate: 1.0e-4
aware:
  <<: *model
  prior_places: 5
  hotspots:
    words: 30
comapoi:
  model: HuggingFaceTB/SmolLM2-135M
  layers: 2
  rewire: true
  embedder: sentence-transformers/all-MiniLM-L6-v2
  max_tokens: 2048
  initial_candidates: 10
  own_candidates: 30
  set_size: 10
  training:
    samples: 1500
    epochs: 1
    max_steps: 500
    batch_size: 2
    learning_rate: 4.0e-4
    warmup_steps: 10
    checkpoints: 1
    validation_samples: 50
