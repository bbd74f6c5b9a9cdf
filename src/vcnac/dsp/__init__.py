"""Audio as plain arrays: frame arithmetic, samples and distances. It knows no model."""
