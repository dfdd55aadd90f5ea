# The three largest of the eight cities are scored on smaller samples, to save time.
scoring: {validation_queries: 2000, test_queries: 6000}
