"""What a feature or pipeline is, and how a recipe finds it."""
