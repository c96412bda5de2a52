"""The request-level simulation of servers and traffic."""
