"""Self-MM: self-supervised multi-task learning with generated unimodal labels."""
