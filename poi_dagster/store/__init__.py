"""Where things are kept, what each asset is made from, and which versions are current and served."""
