"""Reading points and labels from the tables that users save."""
