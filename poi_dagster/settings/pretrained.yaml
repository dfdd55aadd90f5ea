# The papers' methods on a small pretrained model that reads prose. It runs on two cores, and on a GPU if there is one.
hardware:
  bf16: auto
scoring:
  validation_queries: 100
  test_queries: 300
backbone:
  alignment: 0
  training: &training
    samples: 1300
    spacing: 16
    epochs: 1
    batch_size: 1
    micro_batch_size: 1
    learning_rate: 1.0e-3
    token_rate_factor: 3
    warmup_steps: 20
    weight_decay: 0
    checkpoints: 2
    validation_samples: 20
sid: &model
  model: HuggingFaceTB/SmolLM2-135M
  prompt: prose
  detail: brief
  history: 48
  max_tokens: 896
  training: &tuning
    <<: *training
    samples: 300
    learning_rate: 4.0e-4
    warmup_steps: 10
aware:
  <<: *model
  same_weekday_share: 0.1
  prior_places: 5
  hotspots:
    words: 40
  training:
    <<: *tuning
    samples: 300
comapoi:
  <<: *model
  history: 29
  profiler: adapter
  initial_candidates: 20
  own_candidates: 20
  set_size: 10
  training:
    <<: *tuning
    samples: 300
    batch_size: 2
