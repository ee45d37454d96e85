"""A store in an S3 bucket: its requests, its leases, its local copies and its SQL."""
