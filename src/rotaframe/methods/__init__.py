"""Long-tail methods. Each is a small record: a learner, a second stage and a decision rule."""
