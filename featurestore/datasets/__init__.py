"""From a version to training data: inputs, labels, splits, scalers, batches and exports."""
