"""What is kept on disk: atomic writes, folders of inputs and outputs, and settings files."""
