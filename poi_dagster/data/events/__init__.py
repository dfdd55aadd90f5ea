"""A city's events: when they are, which place each is at, and what a query may know of them."""
