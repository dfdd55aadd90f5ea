# Scores a sample of the queries, so that a language model is done sooner.
scoring: {validation_queries: 500, test_queries: 2000}
