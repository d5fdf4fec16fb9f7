"""What is saved: one explicit schema, and one version, for each format."""
