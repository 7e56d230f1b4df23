"""From features to logits: each kind of head, and the one way to fit and stack them. No torch."""
