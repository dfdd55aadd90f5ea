"""What a user can find out before a run, and about one answer: costs, readiness, trials and prompts."""
