"""One model from the heads of several backbones, and from the classes' names."""
