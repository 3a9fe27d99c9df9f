"""The closed-form linear model, and the search that starts from it."""
