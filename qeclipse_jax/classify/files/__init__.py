"""What the classifier writes: certificates, signatures and predicted labels."""
