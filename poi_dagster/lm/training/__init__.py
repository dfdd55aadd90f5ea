"""The training recipe, and the engines that run it on one device or many."""
