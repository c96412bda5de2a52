"""One step at a time: convert a system's dicts to the controller's arrays, and back."""
