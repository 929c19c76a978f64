"""What may be concluded from the records: choices on dev, intervals and paired tests."""
