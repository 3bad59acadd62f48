"""Ways to run a traced function faster without changing its results. They know nothing of any environment."""
