"""What is kept on disk: atomic writes, the paths of inputs and outputs, and settings files."""
