"""What is counted as episodes arrive: keys, reward trails and transitions."""
