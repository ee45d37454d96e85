"""The papers' protocols, for `featurestore study`."""
