"""`featurestore serve`: a read-only HTTP API over a store, and pages to explore it in a browser."""
