"""A language model that reads the history and nothing else: the papers' ROS row."""
