"""Training: data, the mixer, losses and the loop. Coding never imports this."""
