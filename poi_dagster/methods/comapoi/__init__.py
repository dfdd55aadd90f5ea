"""CoMaPOI: Profiler, Forecaster, Predictor and reverse-reasoning fine-tuning."""
