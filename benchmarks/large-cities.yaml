# The three largest of the eight cities are scored on smaller samples, to save time.
scoring: {validation_queries: 1500, test_queries: 4000}
