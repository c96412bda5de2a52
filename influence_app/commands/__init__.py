"""One module per command. Each parses its options and calls the library."""
