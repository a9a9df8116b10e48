"""What a command does to each tensor of a file, and the run that writes them all."""
