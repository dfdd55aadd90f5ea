# The papers' methods on a small pretrained model that reads prose. It runs on two cores, and on a GPU if there is one.
hardware:
  bf16: auto
scoring:
  validation_queries: 50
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
  periodic: hour
  same_weekday_share: 0.25
  prior_places: 5
  hotspots:
    words: 40
  training:
    <<: *tuning
    samples: 160
    checkpoints: 1
comapoi:
  <<: *model
  history: 29
  profiler: adapter
  facts_named: 2
  initial_candidates: 8
  own_candidates: 14
  set_size: 8
  training:
    <<: *tuning
    samples: 135
    learning_rate: 7.0e-4
    warmup_steps: 5
    checkpoints: 1
    validation_samples: 10
