# Each paper's own models and settings. It needs GPUs. A value marked "ours" is one that the papers leave out.
embedder: Qwen/Qwen3-Embedding-0.6B  # AWARE, section 4.1
hardware:
  device: cuda
  bf16: true
  gradient_checkpointing: auto
backbone:
  # Ours. AWARE starts from the ROS backbone, whose recipe it does not give.
  training: &aware_training
    samples: 1000000         # every train trajectory
    spacing: 16              # ours: the check-ins between are taught as lines of the history
    epochs: 2                # AWARE, section 4.1, as are the rate, rank and alpha
    learning_rate: 1.0e-4
    lora_rank: 64
    lora_alpha: 128
    batch_size: 8            # ours: one for each GPU of a node; each is a pack of about a hundred check-ins
    micro_batch_size: auto   # ours: prompts run to thousands of tokens
    weight_decay: 0.01       # ours
    token_rate_factor: 10    # ours: the new tokens have more to learn than the layers
    checkpoints: 4           # ours
    validation_samples: 300  # ours
sid: &aware_model
  model: Qwen/Qwen3-4B
  prompt: prose
  history: 150               # L
  max_tokens: 8192           # ours: room for 150 check-ins
  new_place_weight: 0.1      # ours: a model learns the user's habits sooner
  training: *aware_training
aware:
  <<: *aware_model
  same_weekday_share: 0.4    # β
  hotspots:
    words: 150
comapoi:                     # CoMaPOI, section 5.1
  model: meta-llama/Llama-3.1-8B-Instruct
  embedder: maidalun1020/bce-embedding-base_v1
  prompt: prose
  from_backbone: false       # its adapters sit on the plain model
  history: 29                # the whole current trajectory
  max_tokens: 8192           # ours: room for 250 candidates
  new_place_weight: 0.1      # ours
  profiler: adapter
  initial_candidates: 250
  set_size: 25
  training:
    max_steps: 200
    batch_size: 16
    learning_rate: 1.0e-4
    warmup_steps: 50
    weight_decay: 0.01
    samples: 6400            # ours: 200 steps of 16, for the Forecaster and for the Predictor
    epochs: 3                # ours: enough that max_steps decides
    checkpoints: 4           # ours
    micro_batch_size: auto   # ours
    validation_samples: 200  # ours
llm:
  temperature: 0
