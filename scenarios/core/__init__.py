"""The base classes of all scenarios, and the driver that advances them."""
