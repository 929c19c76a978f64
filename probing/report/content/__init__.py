"""What the report says: each module builds some of its sections from one dataset's records."""
