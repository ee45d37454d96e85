"""Evidence that no column reads a later bar, or more earlier ones than it declares."""
