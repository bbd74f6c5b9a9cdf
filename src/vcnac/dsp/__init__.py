"""Audio as plain arrays: frame arithmetic, valid samples, blocks and distances. It knows no model."""
