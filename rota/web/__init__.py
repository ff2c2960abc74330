"""Renders the web page and the reports as HTML with inline SVG, from the dashboard's data."""
