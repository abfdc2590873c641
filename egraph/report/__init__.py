"""What users are told about a result."""
