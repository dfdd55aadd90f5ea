# The papers' methods on a small pretrained model that reads words. It runs on two cores, and on a GPU if there is one.
hardware:
  bf16: auto
sid: &model
  model: HuggingFaceTB/SmolLM2-135M
  layers: 1
  prompt: lines
  from_backbone: false
  history: 40
  beams: 4
  training: &training
    samples: 6000
    epochs: 1
    batch_size: 8
    learning_rate: 1.0e-3
    warmup_steps: 20
    weight_decay: 0
    checkpoints: 2
    validation_samples: 300
aware:
  <<: *model
  history: 3
  own_candidates: 20
  new_candidates: 6
  hotspots:
    words: 40
comapoi:
  <<: *model
  history: 4
  initial_candidates: 20
  own_candidates: 50
  training:
    <<: *training
    samples: 4500
ablations:
  set_sizes: [10]
