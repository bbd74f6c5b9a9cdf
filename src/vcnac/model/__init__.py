"""The networks. `spectral.SpectralModel` is the whole forward path; start reading there."""
