"""What happens between chunks of steps: detection, expansion and planning."""
