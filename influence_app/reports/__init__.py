"""Reports: single HTML files that need no server and no network."""
