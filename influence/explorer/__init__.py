"""The explorer: an interactive HTML page that needs no server and no network.

Python writes each component's data into the page. The scripts in assets/ draw it with BokehJS.
"""
