"""The papers' networks, and pretrained backbones behind one interface."""
